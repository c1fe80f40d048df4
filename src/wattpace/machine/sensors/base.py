"""What every power sensor offers, and the sum of several."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

_MOST_PLAUSIBLE_W = 1e6  # firmware reports 0 or about 4.29 MW for "unknown"
_SHARE_FOR_TURNING = 0.15


class Sample(NamedTuple):
    """Watts, or None where they are unknown: never zero."""

    watts: float | None
    since_s: float
    """It shows the effect of what was done before this monotonic time. Repeats share one."""

    @classmethod
    def mean(cls, watts: float | None, start_s: float, end_s: float) -> "Sample":
        """A mean over a window, whose first moments may go to deciding and turning knobs."""
        return cls(watts, start_s + _SHARE_FOR_TURNING * (end_s - start_s))


def plausible(watts: object) -> float | None:
    """The watts, or None for anything that a running machine cannot draw."""
    if isinstance(watts, bool) or not isinstance(watts, int | float):
        return None
    return float(watts) if 0 < watts < _MOST_PLAUSIBLE_W else None


class Sensor(ABC):
    """A source of watts."""

    name: str
    """What `--sensor` calls it."""
    covers: str
    """Which watts these are, in words."""
    covers_cpus = True
    estimated = False
    most_w_per_cpu = 50.0
    """The most that one busy CPU could add at its lowest frequency, with a wide margin."""
    problem = "it gives no plausible reading"
    """Why the latest sample had no watts."""

    @abstractmethod
    def sample(self) -> Sample:
        """The mean since the last call, or else the latest reading. Returns at once."""

    def describe(self) -> dict[str, object]:
        """The labels that go with its watts."""
        return {"name": self.name, "covers": self.covers, "estimated": self.estimated}

    @property
    def is_starting(self) -> bool:
        """Whether a slow meter has yet to give its first answer."""
        return False

    def close(self) -> None:  # noqa: B027
        """Let go of any thread or connection."""


class Sum(Sensor):
    """Sensors that cover different parts. The sum is unknown when any part is."""

    def __init__(self, parts: Sequence[Sensor]) -> None:
        self._parts = parts
        self.name = "+".join(part.name for part in parts)
        self.covers = " plus ".join(part.covers for part in parts)
        self.covers_cpus = any(part.covers_cpus for part in parts)
        self.estimated = any(part.estimated for part in parts)
        self.most_w_per_cpu = max(part.most_w_per_cpu for part in parts)

    @property
    def is_starting(self) -> bool:
        return any(part.is_starting for part in self._parts)

    def sample(self) -> Sample:
        samples = [part.sample() for part in self._parts]
        for part, sample in zip(self._parts, samples, strict=True):
            if sample.watts is None:
                self.problem = f"{part.name}: {part.problem}"
                return Sample(None, time.monotonic())
        total_w = math.fsum(sample.watts or 0 for sample in samples)
        return Sample(total_w, min(sample.since_s for sample in samples))

    def close(self) -> None:
        for part in self._parts:
            part.close()
