"""The one place where a running governor's cap is kept. It imports no numpy."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from wattpace.errors import InputError
from wattpace.governor.schedule import Schedule

CapFeed = Callable[[], float | None]
"""Gives a source's watts at once, or None while it is silent."""
_LEAST_FED_W = 1.0  # for a source that has nothing to spare


@dataclass(frozen=True)
class Caps:
    """The standing cap, and the latest one set for a time only, which may be over."""

    standing_w: float
    sprint_w: float = 0.0
    sprint_until_s: float = 0.0
    """On the machine's monotonic clock, so that whoever asked for it may die or freeze."""

    def at(self, monotonic_s: float) -> float:
        """The cap in force at that time."""
        return self.sprint_w if monotonic_s < self.sprint_until_s else self.standing_w


class Cap:
    """Follows a schedule, and requests from any thread until the schedule's next change.

    While a `feed` answers, it takes the schedule's place, and a request can only lower the cap.
    """

    def __init__(self, schedule: Schedule, feed: CapFeed | None = None) -> None:
        self.feed = feed
        self._schedule, self._lock = schedule, threading.RLock()
        self._period = schedule.at(datetime.now())
        self._caps = Caps(self._period[1])

    @classmethod
    def constant(cls, cap_w: float, feed: CapFeed | None = None) -> "Cap":
        """A cap with no schedule."""
        return cls(Schedule.constant(cap_w), feed)

    def follow(self, schedule: Schedule) -> None:
        """Take another schedule. Requests stand unless it changes the period under way."""
        self._schedule = schedule

    def caps(self) -> Caps:
        """As they stand."""
        with self._lock:
            if (period := self._schedule.at(datetime.now())) != self._period:
                self._period, self._caps = period, Caps(period[1])
            return self._caps

    @property
    def period(self) -> tuple[str, float]:
        """The name and cap of the schedule's period that `caps` last found."""
        return self._period

    def now_w(self) -> float:
        """The cap in force."""
        cap_w = self.caps().at(time.monotonic())
        if self.feed is None or (fed_w := self.feed()) is None:
            return cap_w
        return min(max(fed_w, _LEAST_FED_W), math.inf if cap_w == self._period[1] else cap_w)

    def lasting_w(self) -> float:
        """What to hold if the governor dies now: never a sprint's higher cap, or a feed's."""
        return min(self.caps().standing_w, self.now_w())

    def change(self, request: Mapping[str, float]) -> Caps:
        """Set some fields of `Caps`. A new standing cap ends a sprint."""
        with self._lock:
            caps = self.caps()
            caps = replace(Caps(0.0) if "standing_w" in request else caps, **request)
            if not math.isfinite(caps.sprint_until_s):
                raise InputError("a cap for a time needs an end: give one, or a standing cap")
            for watts in caps.standing_w, caps.at(time.monotonic()):
                is_stated = watts == self._period[1]  # infinite, for a goal with no cap
                if not (0 < watts < math.inf or is_stated):
                    raise InputError(f"the cap is {watts:g} W: give a finite power above zero")
            self._caps = caps
            return caps
