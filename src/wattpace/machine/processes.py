"""Processes and their threads, as /proc shows them."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from wattpace.machine import sysfs

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PINNING_PASSES = 5
# Positions in /proc/PID/stat, counted from the field after the name.
_STATE, _THREAD_COUNT, _START_TIME, _CPU_TIMES = 0, 17, 19, slice(11, 15)


class ProcessSet(Protocol):
    """The processes that are governed together."""

    def threads(self) -> list[int]:
        """The ids of their threads."""

    def cpu_time_s(self) -> float | None:
        """The CPU time that they have used."""


class Process(NamedTuple):
    """A process id with its start time, so that a reused id is not mistaken for it."""

    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> "Process":
        """The process that has this id now."""
        fields = _stat(pid)
        return cls(pid, fields[_START_TIME] if fields else "")

    def is_running(self) -> bool:
        """False once it has ended, even if nobody has collected its status."""
        fields = _stat(self.pid)
        if not fields or fields[_START_TIME] != self.started:
            return False
        return fields[_STATE] not in "ZX" or int(fields[_THREAD_COUNT]) > 1


class ProcessTree:
    """Some processes and all their descendants, for where no cgroup keeps track of them."""

    def __init__(self, roots: Callable[[], Iterable[int]]) -> None:
        self._roots = roots
        self.ended_cpu_time_s = 0.0
        """The time of roots that have ended. Whoever collects their status adds to it."""

    def threads(self) -> list[int]:
        return [thread for threads in self._walk().values() for thread in threads]

    def cpu_time_s(self) -> float:
        ticks = sum(int(field) for pid in self._walk() for field in _stat(pid)[_CPU_TIMES])
        return self.ended_cpu_time_s + ticks / _TICKS_PER_S

    def _walk(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        waiting = list(self._roots())
        while waiting:
            pid = waiting.pop()
            with suppress(OSError):
                found[pid] = [int(task.name) for task in os.scandir(f"/proc/{pid}/task")]
                waiting += [child for thread in found[pid] for child in children(pid, thread)]
        return found


def children(pid: int, thread: int) -> list[int]:
    """The processes whose parent is this thread."""
    return read_ids(Path(f"/proc/{pid}/task/{thread}/children"))


def read_ids(path: Path) -> list[int]:
    """The process or thread ids in a file, none if it has gone."""
    try:
        return [int(word) for word in path.read_bytes().split()]
    except OSError:
        return []


def pin(processes: ProcessSet, cpus: Collection[int], *, only_strays: bool = False) -> None:
    """Set every thread's affinity, or only that of threads allowed outside `cpus`."""
    done: set[int] = set()
    for _ in range(_PINNING_PASSES):
        # A thread born during a pass may have inherited the old mask.
        new = set(processes.threads()) - done
        if not new:
            return
        for thread in new:
            with suppress(OSError):
                if not only_strays or not os.sched_getaffinity(thread).issubset(cpus):
                    os.sched_setaffinity(thread, cpus)
        done |= new


def _stat(pid: int) -> list[str]:
    return (sysfs.read(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()
