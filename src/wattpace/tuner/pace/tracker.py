"""A Kalman filter that tells what the knobs do to a reading from what the job's phases do.

A reading's log is modelled as

    quirk(setting) + features(setting) · weights + noise

The last feature is 1, and its weight, the level, wanders and jumps as the job changes phase. So
the other weights are learned from what happens across changes of setting. A quirk is what the
features miss at one setting; the latest few settings each have a slot for theirs.

Shapes: L lags of the meter, tried side by side; S entries of state, [quirks, weights]; K kinds
of interval.
"""

from collections.abc import Sequence

import numpy as np

from wattpace.tuner.pace.features import Belief
from wattpace.tuner.space import Floats

QUIRKS = 12
QUIRK_DEVIATION = 0.02
_LEVEL = -1
_UNKNOWN = 1e4

# The kinds of interval. Columns: the deviations of the noise, of the level's step and of a new
# setting's quirk, then how common the kind is taken to be until readings show otherwise.
_NOISE, _STEP, _CLIFF, _USUAL_SHARES = np.array(
    [
        [0.005, 0.001, 0, 0.10],
        [0.02, 0.004, 0, 0.20],
        [0.05, 0.01, 0, 0.20],
        [0.12, 0.02, 0, 0.05],
        [0.03, 0.06, 0, 0.20],
        [0.03, 0.18, 0, 0.12],
        [0.03, 0.6, 0, 0.06],
        [0.03, 0.01, 0.1, 0.05],
        [0.03, 0.01, 0.6, 0.02],
    ]
).T
_JITTERS = np.minimum(np.hypot(_NOISE, _STEP), 0.15)
_SHARES_MEMORY = (3, 40)  # the readings that the shares average over, at first and at most
_PERSISTENCE = 0.6  # rough intervals come in runs, as when a job ramps up
_LOG_ODDS_OF_LAG = -2.0
_LOG_ODDS_FLOOR = -20.0

Lag = tuple[int, float]
"""Readings of delay, and the weight of the previous reading in a running average."""


class Tracker:
    """Follows one metric. A row is a 1 in a setting's quirk slot, and then its features."""

    def __init__(self, prior: Belief, lags: Sequence[Lag] = ((0, 0.0),)) -> None:
        self._delays = np.array([delay for delay, _ in lags])
        self._smoothings = np.array([[smoothing] for _, smoothing in lags])
        self._log_odds = np.where(np.arange(len(lags)) == 0, 0.0, _LOG_ODDS_OF_LAG)
        self._shares = np.tile(_USUAL_SHARES, (len(lags), 1))
        self._chances = self._shares
        self._readings = 0
        size = QUIRKS + len(prior.mean)
        self._rows = np.zeros((self._delays.max() + 1, size))  # the latest first
        self._covariances = np.zeros((len(lags), size, size))
        self.means = np.zeros((len(lags), size))
        self.metered_rows = np.zeros((len(lags), size))
        """The mixture of rows that the latest reading measured, under each lag."""
        self.lag = 0
        """The lag that explains the readings best."""
        self.restart(prior)

    def restart(self, belief: Belief) -> None:
        """Start again from this belief about the weights, keeping what is known of the meter."""
        self.means[:] = self._covariances[:] = 0
        self.means[:, QUIRKS:] = belief.mean
        self._covariances[:, :QUIRKS, :QUIRKS] = QUIRK_DEVIATION**2 * np.eye(QUIRKS)
        self._covariances[:, QUIRKS:, QUIRKS:] = belief.covariance
        self._covariances[:, _LEVEL, _LEVEL] += _UNKNOWN

    def free_slot(self, slot: int) -> None:
        """Give a quirk's slot to another setting."""
        self.means[:, slot] = self._covariances[:, slot] = self._covariances[:, :, slot] = 0
        self._covariances[:, slot, slot] = QUIRK_DEVIATION**2

    def update(self, row: Floats, value: float) -> None:
        """Take the log of one reading."""
        lags, size = self.means.shape
        steps = np.zeros((len(_STEP), size))  # each kind's added variance, (K, S)
        steps[:, _LEVEL] = _STEP**2
        if self._readings and (row != self._rows[0]).any():
            steps[:, :QUIRKS] = _CLIFF[:, None] ** 2 * row[:QUIRKS]
        rows = self._meter(row)
        gains = (self._covariances @ rows[:, :, None]).mT + steps * rows[:, None]  # (L, K, S)
        variances = (gains @ rows[:, :, None])[:, :, 0] + _NOISE**2  # (L, K)
        surprises = value - np.vecdot(self.means, rows)[:, None]
        pulls = surprises / variances
        expected = self._shares + _PERSISTENCE * (self._chances - self._shares)
        log_chances = np.log(expected / np.sqrt(variances)) - surprises * pulls / 2
        log_total = np.logaddexp.reduce(log_chances, axis=1)
        chances = np.exp(log_chances - log_total[:, None])

        # Each kind gives its own posterior. They are merged into one with the same moments.
        weighted = chances * pulls
        mixing = -weighted[:, :, None] * weighted[:, None]  # (L, K, K)
        mixing.reshape(lags, -1)[:, :: len(_STEP) + 1] += weighted * pulls - chances / variances
        self.means += (weighted[:, None] @ gains)[:, 0]
        self._covariances += gains.mT @ (mixing @ gains)
        self._covariances.reshape(lags, -1)[:, :: size + 1] += chances @ steps

        self._chances = chances
        self._readings += 1
        memory = min(self._readings + _SHARES_MEMORY[0], _SHARES_MEMORY[1])
        self._shares += (0.97 * chances + 0.03 * _USUAL_SHARES - self._shares) / memory
        if lags > 1:
            self._log_odds += log_total
            self._log_odds = np.maximum(self._log_odds - self._log_odds.max(), _LOG_ODDS_FLOOR)
            self.lag = int(self._log_odds.argmax())

    def _meter(self, row: Floats) -> Floats:
        if not self._readings:
            self._rows[:] = self.metered_rows[:] = row
        self._rows[1:], self._rows[0] = self._rows[:-1], row
        delayed = self._rows.take(self._delays, axis=0)
        rows: Floats = delayed + self._smoothings * (self.metered_rows - delayed)
        self.metered_rows = rows
        return rows

    @property
    def jitter(self) -> float:
        """How much the reading usually changes from one interval to the next, jumps aside."""
        return float(np.sqrt(self._shares[self.lag] @ _JITTERS**2))

    def belief(self) -> Belief:
        """The belief about a row's entries: quirks, and then weights."""
        return Belief(self.means[self.lag], self._covariances[self.lag])

    def slopes(self) -> Belief:
        """The belief about the weights, with the level taken out."""
        size = self.means.shape[1] - QUIRKS
        return self.belief().last(size).through(np.eye(size)[_LEVEL], 0)
