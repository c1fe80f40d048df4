"""Finding a study's measured files."""

from pathlib import Path

from wattpace.errors import InputError


def data_files(folder: Path, part: str) -> dict[str, Path]:
    """The CSV files of `folder/part`, or else of `folder` itself, by their jobs' names."""
    inside = folder / part if (folder / part).is_dir() else folder
    files: dict[str, Path] = {}
    for path in sorted([*inside.glob("[!.]*.csv"), *inside.glob("[!.]*.csv.gz")]):
        name = path.name.removesuffix(".gz").removesuffix(".csv")
        if files.setdefault(name, path) != path:
            raise InputError(f"{files[name]} and {path} both record {name}: move one away")
    if not files:
        raise InputError(
            f"found no .csv or .csv.gz file in {inside}: "
            f"give a folder that holds them, or one that holds the folder {part}"
        )
    return files
