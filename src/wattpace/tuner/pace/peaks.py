"""The heaviest phase seen lately, which any setting must be safe in."""

import math

import numpy as np

from wattpace.tuner.pace.features import Belief
from wattpace.tuner.pace.tracker import QUIRKS, Tracker
from wattpace.tuner.space import Floats

_RECORDS = 64
_FIRST_SPAN, _LONGEST_SPAN = 90, 5760  # readings
_CLEAR_DROP = 0.1
_TIE = 0.04


class Peaks:
    """The highest readings, once their settings are allowed for by the tracker's latest weights."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        lags, size = tracker.means.shape
        self._rows = np.zeros((lags, _RECORDS, size))
        self._values = np.full((lags, _RECORDS), -math.inf)
        self._times = np.zeros(_RECORDS)
        self._now = 0
        self._span = _FIRST_SPAN
        self._forgot_heavy_phase = False

    def add(self, value: float, broke_cap: bool) -> float:
        """Record the reading that the tracker has just taken. Returns how far the peak rose."""
        self._now += 1
        if broke_cap and self._forgot_heavy_phase:
            # The heavy phase came back, so it is remembered for longer.
            self._span, self._forgot_heavy_phase = min(4 * self._span, _LONGEST_SPAN), False
        heights = self._heights()
        peak = heights.max()
        rows = self._tracker.metered_rows
        height = value - rows[self._tracker.lag] @ self._tracker.belief().mean
        expired = self._times <= self._now - self._span
        self._values[:, expired] = heights[expired] = -math.inf
        self._forgot_heavy_phase |= bool(peak > max(heights.max(), height) + _CLEAR_DROP)
        self._store(int(heights.argmin()), rows, value)
        return float(max(height - peak, 0)) if peak > -math.inf else 0.0

    def add_remembered(self, features: Floats, value: float) -> None:
        """Record the peak of an earlier run."""
        self._store(int(self._heights().argmin()), _without_quirk(features), value)

    def free_slot(self, slot: int) -> None:
        """Settle the quirk that is about to lose its slot."""
        self._values -= self._rows[:, :, slot] * self._tracker.means[:, slot, None]
        self._rows[:, :, slot] = 0

    def anchor(self) -> tuple[Floats, float]:
        """The features about which the peak was seen, and the peak's value there."""
        heights = self._heights()
        peak = heights.max()
        shares = np.exp((heights - peak) / _TIE)
        features = shares @ self._rows[self._tracker.lag, :, QUIRKS:] / shares.sum()
        return features, float(peak + features @ self._tracker.belief().mean[QUIRKS:])

    def belief(self) -> Belief:
        """The belief, over a row's entries, about the reading in the heaviest phase."""
        features, value = self.anchor()
        return self._tracker.belief().through(_without_quirk(features), value)

    def _heights(self) -> Floats:
        lag = self._tracker.lag
        return np.asarray(self._values[lag] - self._rows[lag] @ self._tracker.means[lag])

    def _store(self, record: int, rows: Floats, value: float) -> None:
        self._rows[:, record], self._values[:, record], self._times[record] = rows, value, self._now


def _without_quirk(features: Floats) -> Floats:
    return np.concatenate([np.zeros(QUIRKS), features])
