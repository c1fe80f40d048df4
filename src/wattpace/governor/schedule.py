"""Caps by local time of day."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from wattpace.errors import InputError
from wattpace.units import parse_watts

_ENTRY = re.compile(r"\s*([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?\s*=(.*)")


@dataclass(frozen=True)
class Schedule:
    """Seconds after midnight, rising, each with the cap that begins then."""

    entries: tuple[tuple[int, float], ...]

    @classmethod
    def constant(cls, cap_w: float) -> "Schedule":
        """One cap at all times."""
        return cls(((0, cap_w),))

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        """The schedule in a text such as `08:00=60W,20:00=120W`."""
        caps_w: dict[int, float] = {}
        for item in text.split(","):
            match = _ENTRY.fullmatch(item)
            second = match and 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3] or 0)
            if match is None or second is None or second in caps_w:
                raise InputError(
                    f"--schedule holds {item.strip()!r}: give each time once, from 00:00 to "
                    "23:59, as in 08:00=60W,20:00=120W"
                )
            caps_w[second] = parse_watts(match[4], f"the cap in --schedule's {item.strip()!r}")
        return cls(tuple(sorted(caps_w.items())))

    def at(self, now: datetime) -> tuple[str, float]:
        """A name for the period under way, which differs from day to day, and its cap."""
        if len(self.entries) == 1:
            return "always", self.entries[0][1]
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        starts = [
            (midnight + timedelta(days=day, seconds=second), cap_w)
            for day in (-1, 0)
            for second, cap_w in self.entries
        ]
        began, cap_w = max(start for start in starts if start[0] <= now)
        return began.isoformat(), cap_w
