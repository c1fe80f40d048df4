"""The part of the machine that a scheduler or an administrator has granted."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from wattpace.machine import sysfs
from wattpace.machine.cgroup import Cgroup
from wattpace.machine.topology import Topology


@dataclass(frozen=True)
class Grant:
    """What a set of processes may use."""

    root: Path
    machine: Topology
    cpus: frozenset[int]
    quota_cpus: float = math.inf
    exclusive: bool = False
    """The user's word that nobody else is on the machine."""

    @classmethod
    def of_this_process(cls, root: Path = Path("/"), *, exclusive: bool = False) -> "Grant":
        """What a job started from here would inherit."""
        root = sysfs.checked_root(root)
        cpus, quota_cpus = frozenset(os.sched_getaffinity(0)), Cgroup.of_process().granted_cpus()
        return cls(root, Topology.read(root), cpus, quota_cpus, exclusive)

    @property
    def topology(self) -> Topology:
        """The granted CPUs."""
        return self.machine.within(self.cpus)

    @property
    def width(self) -> int:
        """How many threads the job would think it could keep busy if nothing governed it."""
        return math.ceil(min(len(self.cpus), self.quota_cpus))

    @property
    def packages(self) -> list[int]:
        """The packages that are wholly ours, whose shared knobs may be written."""
        if self.exclusive:
            return list(self.machine.packages or self.topology.packages)
        if self.quota_cpus < len(self.cpus):
            return []
        return [p for p in self.machine.packages if self.machine.cpus_of(p) <= self.cpus]

    @property
    def metered_packages(self) -> list[int] | None:
        """The packages that a job confined to whole sockets answers for. None means all."""
        confined = self.packages == list(self.topology.packages) != list(self.machine.packages)
        return self.packages if confined and not self.exclusive else None
