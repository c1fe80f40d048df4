"""The chance that a young job has yet to show its heaviest phase, and what that would draw."""

import math

import numpy as np

from wattpace.tuner.pace.features import Belief
from wattpace.tuner.pace.pool import chance_above
from wattpace.tuner.pace.priors import Priors
from wattpace.tuner.space import Floats

_HAZARD = 0.4
_HAZARD_SHARE_AT_FIRST = 0.4
_START_UP_READINGS = 10
_DECAY = 0.75
_WORKING_AFTER_START_UP = 0.4
_TELLING_TURN = 0.1  # a predicted rise large enough to show whether the knobs are felt
_TELLING_SHARE = 0.6
_NEGLIGIBLE = 0.004
_WAKING_RISE = 0.45  # above the lowest reading, in logs
_FURTHER_RISE = 0.2  # above the highest
_IDLE_BELOW, _BUSY_ABOVE = 0.45, 0.75  # of the cap
_SHARE_THAT_START_BUSY = 0.25
_SOFTNESS = 0.05
_SHARE_WORTH_A_REFIT = 0.05


class UnseenPhase:
    """Imagined machines at full load, kept while they agree with two facts.

    The start is under the cap, and no reading so far was above full load. Low readings say nothing
    more, because a job that is starting up, or in a serial phase, hardly answers to its knobs.
    """

    def __init__(self, priors: Priors, start: Floats, log_cap: float) -> None:
        self._priors, self._start, self._log_cap = priors, start, log_cap
        self._draws = priors.safety_draws.copy()
        self._headroom = np.full(len(self._draws), math.inf)
        self._readings = 0
        self._has_woken = self._answers = False
        self._first = 0.0
        self._belief: Belief | None = None
        self._start_is_safe = np.ones(len(self._draws))
        self._lowest, self._highest = math.inf, -math.inf
        self._hazard = _HAZARD

    @property
    def hazard(self) -> float:
        """The weight of this danger in the next interval, which falls to zero with time."""
        # A job idle at its first reading seldom wakes at its second, and one bolder setting then
        # shows whether the job is idle at all.
        return self._hazard * (_HAZARD_SHARE_AT_FIRST if self._readings == 1 else 1)

    def observe(self, features: Floats, log_safety: float) -> bool:
        """Take a reading, and say whether the job has just woken into a far heavier phase."""
        if not self.hazard:
            return False
        if not self._readings:
            self._anchor(features, log_safety)
        self._readings += 1
        headroom = self._draws @ features - log_safety
        if (headroom < np.minimum(self._headroom, 3 * _SOFTNESS)).mean() > _SHARE_WORTH_A_REFIT:
            self._belief = None
        self._headroom = np.minimum(self._headroom, headroom)

        # A bolder setting explains part of a rise: little of it at idle, all of it at full load.
        boldness = float(self._priors.safety.mean @ (features - self._start))
        height = log_safety - min(boldness, boldness / 2)
        woke = height > max(self._lowest + _WAKING_RISE, self._highest + _FURTHER_RISE)
        self._lowest, self._highest = min(self._lowest, height), max(self._highest, height)
        self._has_woken |= woke
        is_telling = boldness > _TELLING_TURN
        if is_telling:
            self._answers = log_safety - self._first > boldness * _TELLING_SHARE
        # The nearer a reading is to the cap, the less likely it is that of an idle machine.
        share_of_cap = math.exp(min(log_safety - self._log_cap, 0))
        busy = min(max((share_of_cap - _IDLE_BELOW) / (_BUSY_ABOVE - _IDLE_BELOW), 0.0), 1.0)
        working = 1.0 if self._has_woken or self._answers else busy
        if self._readings > _START_UP_READINGS:
            working = max(working, _WORKING_AFTER_START_UP)
        if woke or (is_telling and not working):
            self._hazard = _HAZARD
        else:
            self._hazard *= _DECAY**working
        if self._hazard < _NEGLIGIBLE:
            self._hazard = 0.0
        return woke

    def _anchor(self, features: Floats, log_safety: float) -> None:
        self._first = log_safety
        idleness = np.minimum(np.linspace(0, 1 / _SHARE_THAT_START_BUSY, len(self._draws)), 1)
        to_full_load = np.maximum(self._priors.full_load_over_idle_draws @ features, 0) * idleness
        self._draws[:, -1] += log_safety + to_full_load - self._draws @ features
        self._start_is_safe = chance_above((self._draws @ self._start - self._log_cap) / _SOFTNESS)

    def belief(self) -> Belief:
        """The belief about the log of the safety reading at full load."""
        self._belief = self._belief or self._fit()
        return self._belief

    def _fit(self) -> Belief:
        weights = self._start_is_safe * chance_above(-self._headroom / _SOFTNESS) + 1e-9
        weights /= weights.sum()
        draws = self._draws.copy()
        draws[:, -1] -= np.minimum(self._headroom, 0)
        mean = weights @ draws
        draws -= mean
        covariance = (draws.T * weights) @ draws
        covariance[-1, -1] += _SOFTNESS**2
        return Belief(mean, covariance)
