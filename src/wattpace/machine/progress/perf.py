"""Retired instructions through perf events."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

from wattpace.errors import MachineError
from wattpace.machine import sysfs

_SYSCALL = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319, "s390x": 331}
_ATTRIBUTES = struct.Struct("IIQ16xQQ16x")  # type, size, config, read_format, flags
_COUNTS = struct.Struct("QQQ")  # value, time enabled, time running
_WITH_TIMES = 0b11
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 1, 1 << 5, 1 << 6
_TARGET_IS_CGROUP, _CLOSE_ON_EXEC = 4, 8


class Event(NamedTuple):
    """A perf event's type and configuration."""

    kind: int
    config: int


def instruction_events(root: Path) -> list[Event]:
    """One event, or one for each kind of core on a hybrid Intel chip."""
    types = [sysfs.read_int(root / f"sys/devices/{pmu}/type") for pmu in ("cpu_core", "cpu_atom")]
    return [Event(0, 1 | pmu << 32) for pmu in types if pmu is not None] or [Event(0, 1)]


class Everything(NamedTuple):
    """All that runs on these CPUs, or only what is in a v2 cgroup, whenever it joins."""

    cpus: Collection[int]
    cgroup: Path | None = None


class PerfCounter:
    """Counts in some threads and in every thread and process that they start later."""

    def __init__(self, threads: Sequence[int] | Everything, events: Sequence[Event]) -> None:
        self._events = len(events)
        self._descriptors: list[int] = []
        try:
            if isinstance(threads, Everything):
                self._open_on_cpus(threads, events)
            else:
                for thread in threads:
                    with suppress(ProcessLookupError):
                        self._descriptors.extend(_open(event, thread) for event in events)
            if not self._descriptors:
                raise OSError(errno.ENOENT, "nothing to count")
        except OSError as error:
            self.close()
            denied = error.errno in (errno.EACCES, errno.EPERM)
            raise MachineError(
                "perf events are denied: run under sudo, or set kernel.perf_event_paranoid to 2"
                if denied
                else "this machine has no instruction counter, as is usual in a virtual machine"
            ) from error
        self._last = self._totals()

    def count(self) -> float | None:
        """The events since the last call. None if the counter never had the hardware."""
        before, self._last = self._last, self._totals()
        value, enabled, running = (new - old for new, old in zip(self._last, before, strict=True))
        if not running:
            return None if enabled else 0.0
        # The kinds of core share a thread's time, so their running times add up to the whole.
        return value * max(enabled / self._events / running, 1.0)

    def close(self) -> None:
        """Stop counting."""
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _open_on_cpus(self, scope: Everything, events: Sequence[Event]) -> None:
        self._events = 1  # each CPU is of one kind, and refuses the other kind's event
        with ExitStack() as stack:
            target, flags = -1, 0
            if scope.cgroup:
                target, flags = os.open(scope.cgroup, os.O_DIRECTORY), _TARGET_IS_CGROUP
                stack.callback(os.close, target)
            for cpu, event in product(scope.cpus, events):
                with suppress(FileNotFoundError):
                    self._descriptors.append(_open(event, target, cpu, flags))

    def _totals(self) -> list[int]:
        counts = [_COUNTS.unpack(os.read(fd, _COUNTS.size)) for fd in self._descriptors]
        return [sum(count[column] for count in counts) for column in range(3)]


def _open(event: Event, target: int, cpu: int = -1, open_flags: int = 0) -> int:
    if platform.machine() not in _SYSCALL:
        raise OSError(errno.ENOSYS, "unknown architecture")
    flags = _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
    attributes = _ATTRIBUTES.pack(event.kind, _ATTRIBUTES.size, event.config, _WITH_TIMES, flags)
    number, *arguments = map(
        ctypes.c_long, (_SYSCALL[platform.machine()], target, cpu, -1, _CLOSE_ON_EXEC | open_flags)
    )
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    descriptor: int = syscall(number, ctypes.create_string_buffer(attributes), *arguments)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "perf_event_open")
    return descriptor
