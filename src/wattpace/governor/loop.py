"""The one loop that drives real and replayed servers: read, tell, ask, apply."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from wattpace.tuner import Setting, Tuner


@dataclass(frozen=True, slots=True)
class Reading:
    """One measurement interval. A figure that could not be measured is None, never zero."""

    watts: float | None
    work_per_s: float | None
    duration_s: float


class Server(Protocol):
    """What the loop needs of a machine that is running a job."""

    def apply(self, setting: Setting) -> None:
        """Put the knobs at this setting, which may be the one that they are at."""

    def measure(self) -> Reading | None:
        """Let one interval pass and measure it. None once the job has ended."""


@dataclass(frozen=True, slots=True)
class Step:
    """One interval as it was run."""

    setting: Setting
    reading: Reading
    cap_w: float
    decision_s: float
    fault: Exception | None
    """What the policy raised, from which interval on a setting shown to be safe is held."""


def govern(server: Server, tuner: Tuner) -> Iterator[Step]:
    """Run the job to its end. The caller may set `tuner.cap` between steps."""
    setting = tuner.ask()
    server.apply(setting)
    fault = None
    while (reading := server.measure()) is not None:
        ran = setting
        started_s = time.perf_counter()
        try:
            tuner.tell(objective=reading.work_per_s, safety=reading.watts)
        except Exception as error:
            # A broken policy must not end the job or the cap. The tuner has stopped consulting it.
            fault = error
        setting = tuner.ask()
        decision_s = time.perf_counter() - started_s
        # Even if unchanged: a cap changed in mid-reading may have moved the server since.
        server.apply(setting)
        cap_w = tuner.cap
        yield Step(ran, reading, cap_w, decision_s, fault)
        if tuner.cap != cap_w:
            setting = tuner.ask()
            server.apply(setting)
