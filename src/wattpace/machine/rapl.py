"""RAPL's zones, as powercap lists them."""

import re
from dataclasses import dataclass
from pathlib import Path

from wattpace.machine import sysfs

_PACKAGE = re.compile(r"package-(\d+)(-die-\d+)?")


@dataclass(frozen=True)
class Zone:
    """One energy counter, with any limits on it."""

    folder: Path
    name: str
    package: int | None
    """The package that it is, or lies in."""

    @property
    def is_package(self) -> bool:
        """Whether it is a package or one die of a package."""
        return bool(_PACKAGE.fullmatch(self.name))

    def constraints(self) -> dict[str | None, str]:
        """By each constraint's name, how the paths of its files begin."""
        files = sorted(self.folder.glob("constraint_*_name"))
        return {sysfs.read(file): str(file).removesuffix("name") for file in files}


def read_zones(root: Path) -> list[Zone]:
    """Every zone once. The MMIO zones repeat the others, so they count only when alone."""
    return _zones(root, "intel-rapl") or _zones(root, "intel-rapl-mmio")


def read_all_zones(root: Path) -> list[Zone]:
    """With the MMIO zones, which have limits of their own. A package obeys the lowest."""
    return _zones(root, "intel-rapl") + _zones(root, "intel-rapl-mmio")


def _zones(root: Path, route: str) -> list[Zone]:
    # A container that masks the zones leaves their links dangling.
    folders = sorted(filter(Path.is_dir, root.glob(f"sys/class/powercap/{route}:*")))
    names = {folder.name: sysfs.read(folder / "name") or "" for folder in folders}
    zones = []
    for folder in folders:
        top_level = ":".join(folder.name.split(":")[:2])
        package = _PACKAGE.fullmatch(names.get(top_level, ""))
        zones.append(Zone(folder, names[folder.name], int(package[1]) if package else None))
    return zones
