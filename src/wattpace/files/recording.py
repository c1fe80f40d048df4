"""A trace file as `profile` writes it, with a JSON file beside it that says what it records."""

import gzip
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wattpace.errors import InputError
from wattpace.files.stored import read_versioned, replace_file
from wattpace.files.table import read_table

FORMAT_VERSION = 1
_FIGURES = ("second", "watts", "work")
Key = tuple[float, ...]
"""A setting's values, in the order of the knobs."""


def about_path(trace: Path) -> Path:
    """Beside the trace, since any other column in it would be read as a knob."""
    return trace.with_name(f"{trace.name}.json")


def read_about(trace: Path) -> dict[str, Any] | None:
    """What `profile` noted about the trace, or None for a trace from elsewhere."""
    return read_versioned(
        about_path(trace),
        FORMAT_VERSION,
        "delete it",
        needs=lambda about: about["sensor"]["estimated"],
    )


class Recording:
    """The trace holds only whole runs at every moment, so it can be replayed or resumed."""

    def __init__(self, path: Path, knobs: Sequence[str], conditions: Mapping[str, object]) -> None:
        """Open the trace, which if it exists must have been recorded under these conditions."""
        self.path, self._header = path, [*knobs, *_FIGURES]
        self.about = read_about(path) or {}
        self.rows: dict[Key, list[str]] = {}
        """By setting, a line for each second."""
        if path.exists():
            for key, value in conditions.items():
                if not _agrees(self.about.get(key), value):
                    cause = f"with another {key}" if self.about else "by something else"
                    raise InputError(
                        f"{path} was recorded {cause}, so it cannot be resumed: "
                        "name another --out, or delete it"
                    )
            self._load()
        else:
            self.about = {"format": FORMAT_VERSION, "job": self.about.get("job"), **conditions}

    def note(self, **facts: object) -> None:
        """Add to what is known about the trace."""
        self.about |= facts
        _replace(about_path(self.path), json.dumps(self.about, indent=2).encode() + b"\n")

    def add(self, key: Key, watts: Sequence[float], work: Sequence[float]) -> None:
        """Store one whole run."""
        seconds = enumerate(zip(watts, work, strict=True))
        self.rows[key] = [_line((*key, at, round(w, 3), done)) for at, (w, done) in seconds]
        lines = [",".join(self._header), *(line for run in self.rows.values() for line in run), ""]
        content = "\n".join(lines).encode()
        _replace(
            self.path, gzip.compress(content, 6) if self.path.suffix.lower() == ".gz" else content
        )

    def _load(self) -> None:
        columns = read_table(self.path, self._header).columns
        for row in zip(*(columns[name].tolist() for name in self._header), strict=True):
            self.rows.setdefault(row[: -len(_FIGURES)], []).append(_line(row))


def _agrees(stored: object, wanted: object) -> bool:
    """A later release may say more of the same sensor."""
    if isinstance(stored, dict) and isinstance(wanted, dict) and "covers" in stored:
        return all(wanted.get(key) == value for key, value in stored.items())
    return stored == wanted


def _line(cells: Sequence[float]) -> str:
    return ",".join(f"{cell:.9g}" for cell in cells)


def _replace(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Name another --out") from error
