"""What the latest readings show to be safe, without any model that could be wrong."""

from collections import defaultdict, deque
from statistics import fmean
from typing import NamedTuple

from wattpace.tuner.policy import Problem

_READINGS_KEPT = 120
_READINGS_TO_SHOW_SAFETY = 3
_START_UP_READINGS = 15  # a job that is still starting draws less than it will
_CLEARLY_LOWER = 0.9
_READINGS_THAT_ARE_NOW = 5


class _Reading(NamedTuple):
    setting: int
    objective: float | None
    safety: float
    cap: float


class Evidence:
    """The tuner's fallback for when the policy or the sensor cannot be trusted."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._cap_at_start = problem.cap
        self._readings: deque[_Reading] = deque(maxlen=_READINGS_KEPT)
        self._count = 0
        self._start_broke_cap_at: int | None = None

    def add(self, index: int, objective: float | None, safety: float) -> None:
        """Record one valid reading."""
        self._readings.append(_Reading(index, objective, safety, self._problem.cap))
        self._count += 1
        if index == self._problem.start:
            broke_cap = safety >= max(self._problem.cap, self._cap_at_start)
            self._start_broke_cap_at = self._count if broke_cap else None

    @property
    def start_proved_unsafe(self) -> bool:
        """Whether the start broke the cap when it was last run."""
        return self._start_broke_cap_at is not None

    @property
    def start_just_broke_cap(self) -> bool:
        """Whether that is news."""
        broke_at = self._start_broke_cap_at
        return broke_at is not None and self._count - broke_at < _READINGS_THAT_ARE_NOW

    def violations(self) -> list[_Reading]:
        """The unbroken run of readings at or over the cap up to now, newest first."""
        run = []
        for reading in reversed(self._readings):
            if not self._is_violation(reading):
                break
            run.append(reading)
        return run

    def _is_violation(self, reading: _Reading) -> bool:
        """A change of cap neither makes an earlier reading a violation nor lets one stand."""
        return reading.safety >= max(reading.cap, self._problem.cap)

    def safest(self) -> int:
        """The knobs' first values, unless they break the cap and another setting may not."""
        floor = self._problem.space.floor
        latest = {reading.setting: reading.safety for reading in reversed(self.violations())}
        if floor not in latest:
            return floor
        # The order of a knob's values can be wrong, so the lowest reading has the next word.
        seen = min(self._readings, key=lambda reading: reading.safety)
        if seen.safety < self._problem.cap and seen.setting not in latest:
            return seen.setting
        lowest = min(latest, key=latest.__getitem__)
        return lowest if latest[lowest] < _CLEARLY_LOWER * latest[floor] else floor

    def best_shown_safe(self) -> int:
        """The best setting that has stayed under the cap since the last violation anywhere."""
        cap = self._problem.cap
        after_start_up = list(self._readings)[min(_START_UP_READINGS - self._count, 0) :]
        broke_cap = {reading.setting for reading in self._readings if reading.safety >= cap}
        objectives: dict[int, list[float | None]] = defaultdict(list)
        for reading in reversed(after_start_up if self._count > _START_UP_READINGS else []):
            if self._is_violation(reading):
                break
            objectives[reading.setting].append(reading.objective)
        shown = {
            index: fmean([value for value in values if value is not None] or [-float("inf")])
            for index, values in objectives.items()
            if len(values) >= _READINGS_TO_SHOW_SAFETY and index not in broke_cap
        }
        if shown:
            return max(shown, key=shown.__getitem__)
        start_stands = cap >= self._cap_at_start and not self.start_proved_unsafe
        return self._problem.start if start_stands and not self.violations() else self.safest()
