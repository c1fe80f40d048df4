"""The throttle's last resort, which needs no privilege: stop and continue the job by signals.

The cgroup freezer would be quieter, but a frozen job stays frozen if all of wattpace is killed.
"""

import fcntl
import os
import signal
import time
from contextlib import suppress

from wattpace.machine.knobs.actuator import Actuator, WaitUntil
from wattpace.machine.processes import ProcessSet, read_status

LEAST_DUTY = 0.02
_SHORTEST_PAUSE_S = 0.001


class Pause(Actuator):
    """In each tick the job runs until it has had its load, and is stopped for the rest."""

    name = "pause"

    def __init__(self, processes: ProcessSet, width: float, least_duty: float = LEAST_DUTY) -> None:
        self.processes, self._least_duty = processes, max(least_duty, LEAST_DUTY)
        self._demand_cpus, self._duty = width, self._least_duty
        self._paused_s = self._running_s = self._elapsed_s = 0.0
        self._wakers: dict[int, tuple[int, int]] = {}

    def allow(self, load: float) -> None:
        duty = load / self._demand_cpus if load < self._demand_cpus else float(load > 0)
        self._duty = max(duty, self._least_duty)
        self.is_at_floor = self._duty == self._least_duty

    def wait(self, deadline_s: float, wait_until: WaitUntil) -> bool:
        pause_s, self._paused_s = (1 - self._duty) * (deadline_s - time.monotonic()), 0.0
        if pause_s < _SHORTEST_PAUSE_S:
            return wait_until(deadline_s)
        if not wait_until(deadline_s - pause_s):
            return False
        stopped: list[int] = []
        try:
            self._stop(stopped)
            stopped_s = time.monotonic()
            is_running = wait_until(deadline_s)
        finally:
            # Children first, so that a parent never wakes to find one stopped.
            for pid in reversed(stopped):
                with suppress(OSError):
                    os.kill(pid, signal.SIGCONT)
        self._paused_s = time.monotonic() - stopped_s
        return is_running

    def load(self, busy_cpus: float, duration_s: float) -> float:
        running_s = max(duration_s - self._paused_s, _SHORTEST_PAUSE_S)
        self._running_s += running_s
        self._elapsed_s += duration_s
        # A job may hardly be scheduled in a short slice, which is no sign that it is light.
        self._demand_cpus = max(busy_cpus * duration_s / running_s, self._demand_cpus / 2)
        return busy_cpus

    def take_duty(self) -> float:
        duty = self._running_s / self._elapsed_s if self._elapsed_s else 1.0
        self._running_s = self._elapsed_s = 0.0
        return min(duty, 1.0)

    def close(self) -> None:
        for group in list(self._wakers):
            self._drop_waker(group)

    def _stop(self, stopped: list[int]) -> None:
        statuses = filter(None, map(read_status, self.processes.pids()))
        # One that someone else has stopped is not ours to continue.
        running = [status for status in statuses if not status.is_stopped]
        groups = {status.group for status in running}
        for group in self._wakers.keys() - groups if running else ():
            self._drop_waker(group)
        for status in running:
            with suppress(OSError):
                if status.group not in self._wakers:
                    self._wakers[status.group] = _waker(status.group)
                os.kill(status.process.pid, signal.SIGSTOP)
                stopped.append(status.process.pid)

    def _drop_waker(self, group: int) -> None:
        ends = self._wakers.pop(group)
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in ends:
            os.close(end)


def _waker(group: int) -> tuple[int, int]:
    """A pipe that has the kernel continue a process group when we die, however that happens.

    Whichever end closes first, the kernel signals the other end's owner.
    """
    ends = os.pipe()
    try:
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGCONT)
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    except OSError:
        for end in ends:
            os.close(end)
        raise
    return ends
