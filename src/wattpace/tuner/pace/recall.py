"""Memory of an earlier run, which eases no limit until the readings show the same job."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from wattpace.errors import InputError
from wattpace.tuner.pace.features import Belief
from wattpace.tuner.space import Floats

_OPENING_READINGS = 30
_READINGS_TO_JUDGE = 3
_SHARE_THAT_MUST_MATCH = 0.7
_ALIKE = 0.15
_UNLIKE = 0.3
_NEAR_PEAK = 0.25
_OVER_PEAK = 0.12
_HEAVIER_AT_MOST, _HEAVIER_LATELY = 0.08, 0.04


class Opening:
    """A run's first readings. Against work done so far, they tell one job from another."""

    def __init__(self) -> None:
        self._features: list[Floats] = []
        self._readings: list[tuple[float, float]] = []

    def add(self, features: Floats, log_objective: float, log_safety: float) -> None:
        """Take a reading, until there are enough."""
        if len(self._features) < _OPENING_READINGS:
            self._features.append(features)
            self._readings.append((log_objective, log_safety))

    def curve(self, objective: Belief, safety: Belief) -> Floats:
        """Three rows: the log of the work done, and both metrics less their settings' effects."""
        values = np.reshape(self._readings, (-1, 2)).T
        features = np.reshape(self._features, (-1, len(objective.mean))).T
        heights = values - np.array([objective.mean, safety.mean]) @ features
        return np.vstack([np.logaddexp.accumulate(values[0]), heights])


def remember(
    safety: Belief, peak: tuple[Floats, float], objective: Belief, opening: Opening
) -> dict[str, Any]:
    """What `Recall` reads back, in JSON types."""
    arrays = {
        "safety_mean": safety.mean,
        "safety_covariance": safety.covariance,
        "peak_features": peak[0],
        "peak_value": np.array(peak[1]),
        "objective_mean": objective.mean,
        "objective_covariance": objective.covariance,
        "opening": opening.curve(objective, safety.through(*peak)),
    }
    return {name: values.tolist() for name, values in arrays.items()}


class Recall:
    """An earlier run's lessons, and how far this run has borne them out."""

    def __init__(self, memory: Mapping[str, Any], size: int) -> None:
        def array(name: str, *shape: int) -> Floats:
            try:
                return np.asarray_chkfinite(memory[name], dtype=float).reshape(shape)
            except (KeyError, TypeError, ValueError):
                raise InputError(f"memory has a damaged {name!r}: start without it") from None

        self.safety = Belief(array("safety_mean", size), array("safety_covariance", size, size))
        self.objective = Belief(
            array("objective_mean", size), array("objective_covariance", size, size)
        )
        self.peak = array("peak_features", size), float(array("peak_value"))
        self.at_peak = self.safety.through(*self.peak)
        self._log_work, self._objectives, self._safeties = array("opening", 3, -1)
        self.is_confirmed = False
        """The job opened alike, and has now stayed near the remembered peak."""
        self.is_refuted = False

    def check(self, opening: Opening, features: Floats, log_safety: float) -> None:
        """Judge the memory against this run so far."""
        excess = log_safety - self.at_peak.mean @ features
        doubt = math.sqrt(abs(features @ self.at_peak.covariance @ features))
        self.is_refuted = bool(excess > _OVER_PEAK + doubt)
        if self.is_confirmed or not len(self._log_work):
            return
        log_work, objectives, safeties = opening.curve(self.objective, self.at_peak)
        if len(log_work) < _READINGS_TO_JUDGE:
            return
        gaps = objectives - np.interp(log_work, self._log_work, self._objectives)
        gaps = gaps[log_work <= self._log_work[-1]]
        mismatch = np.quantile(np.abs(gaps), _SHARE_THAT_MUST_MATCH) if len(gaps) else math.inf
        self.is_refuted |= bool(mismatch > _UNLIKE)
        remembered_so_far = self._safeties[: self._log_work.searchsorted(log_work[-1]) + 1]
        excesses = safeties - np.interp(log_work, self._log_work, self._safeties)
        self.is_confirmed = bool(
            mismatch < _ALIKE
            # One reading could be a heavier job passing the remembered peak on its way up.
            and safeties[-2:].min() > -_NEAR_PEAK
            and excesses[-2:].mean() < _HEAVIER_LATELY
            and safeties.max() < remembered_so_far.max() + _HEAVIER_AT_MOST
        )
