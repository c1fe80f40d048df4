"""The throttle's means on a GPU server, where a job's CPU time says nothing of its watts."""

import time

from wattpace.machine.knobs.actuator import Actuator, WaitUntil
from wattpace.machine.knobs.pause import Pause
from wattpace.machine.processes import ProcessSet


class Duty(Pause):
    """Pausing whose load is the share of the time that the job runs."""

    def __init__(self, processes: ProcessSet, least_duty: float = 0.0) -> None:
        super().__init__(processes, 1.0, least_duty)

    def load(self, busy_cpus: float, duration_s: float) -> float:
        return super().load(max(1 - self._paused_s / duration_s, 0.0), duration_s)

    def _run(self, deadline_s: float, wait_until: WaitUntil) -> bool:
        """However many CPUs the job keeps spinning."""
        return wait_until(deadline_s - (1 - self._duty) * (deadline_s - time.monotonic()))


class LimitsAlone(Actuator):
    """For work that may not be paused."""

    name = "gpu_watts"

    def allow(self, load: float) -> None:
        self.is_at_floor = load < 1

    def load(self, busy_cpus: float, duration_s: float) -> float:
        return 1.0
