"""Which CPUs make up each core and each package."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from wattpace.machine import sysfs

Core = tuple[int, ...]


@dataclass(frozen=True)
class Topology:
    """The online CPUs, by package id and core."""

    packages: dict[int, list[Core]]

    @classmethod
    def read(cls, root: Path) -> "Topology":
        """The topology under `root`, empty where it has no CPU files."""
        folder = root / sysfs.CPU_FOLDER
        online = sysfs.parse_cpus(sysfs.read(folder / "online"))
        packages: dict[int, dict[Core, None]] = defaultdict(dict)
        capacities: dict[int, set[str | None]] = defaultdict(set)
        for cpu in sorted(online):
            place = f"{folder}/cpu{cpu}"
            siblings = sysfs.parse_cpus(sysfs.read(f"{place}/topology/thread_siblings_list"))
            package = sysfs.read_int(f"{place}/topology/physical_package_id") or 0
            packages[package][tuple(sorted(siblings & online | {cpu}))] = None
            capacities[package].add(sysfs.read(f"{place}/cpu_capacity"))
        if len({frozenset(kinds) for kinds in capacities.values()}) > 1:
            # Sockets are always alike. Some ARM kernels number one chip's clusters as packages.
            return cls({min(packages): [core for cores in packages.values() for core in cores]})
        return cls({package: list(cores) for package, cores in sorted(packages.items())})

    @property
    def cpus(self) -> frozenset[int]:
        """Every CPU."""
        return frozenset().union(*map(self.cpus_of, self.packages))

    def cpus_of(self, package: int) -> frozenset[int]:
        """One package's CPUs."""
        return frozenset(cpu for core in self.packages.get(package, ()) for cpu in core)

    def within(self, cpus: Collection[int]) -> "Topology":
        """The part made of these CPUs. Where it knows none of them, each counts as a core."""
        packages = {
            package: [kept for core in cores if (kept := tuple(c for c in core if c in cpus))]
            for package, cores in self.packages.items()
        }
        known = {package: cores for package, cores in packages.items() if cores}
        return Topology(known or {0: [(cpu,) for cpu in sorted(cpus)]})
