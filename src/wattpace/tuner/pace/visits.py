"""The settings run lately, so that pace tries new ones when it is stuck and does not dither."""

from dataclasses import dataclass

from wattpace.tuner.pace.constants import Constants


@dataclass
class _Visit:
    readings: int = 0
    times_given_up: int = 0
    barred_until: float = 0


class Visits:
    """A setting that is soon given up for a better-known one waits longer each time."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._visits: dict[int, _Visit] = {}  # the latest last
        self._now = self._arrived_at = 0
        self.readings_since_a_try = 0
        """Since a setting was run that had not been run lately."""

    def add(self, index: int) -> None:
        """Count a reading at this setting."""
        constants, latest = self._constants, next(reversed(self._visits), index)
        self._now += 1
        self.readings_since_a_try = self.readings_since_a_try + 1 if index in self._visits else 1
        visit = self._visits[index] = self._visits.pop(index, _Visit())
        visit.readings += 1
        if index != latest:
            left = self._visits[latest]
            if (
                self._now - self._arrived_at < constants.short_stay
                and left.readings < visit.readings
            ):
                left.times_given_up += 1
                wait = min(constants.back_off ** (left.times_given_up - 2), constants.longest_wait)
                left.barred_until = self._now + int(wait)
            self._arrived_at, visit.barred_until = self._now, 0
        if len(self._visits) > constants.recent_settings:
            del self._visits[next(iter(self._visits))]

    def barred(self) -> list[int]:
        """The settings that are waiting."""
        return [index for index, visit in self._visits.items() if visit.barred_until > self._now]
