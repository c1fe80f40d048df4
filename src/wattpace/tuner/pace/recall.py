"""What one run hands to the next."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wattpace.errors import InputError
from wattpace.tuner.pace.features import Belief
from wattpace.tuner.space import Floats

_LARGEST_ENTRY, _ROUNDING = 1e8, 1e-4

Point = tuple[Floats, float]
"""A setting's features, and the log of a safety reading there."""


class Lessons(NamedTuple):
    """The slopes of both metrics, and the job's peak."""

    safety: Belief
    objective: Belief
    peak: Point

    def to_json(self) -> dict[str, Any]:
        """What `read_lessons` takes."""
        stored = {"peak_features": self.peak[0].tolist(), "peak_value": float(self.peak[1])}
        for name, (mean, covariance) in (("safety", self.safety), ("objective", self.objective)):
            stored |= {f"{name}_mean": mean.tolist(), f"{name}_covariance": covariance.tolist()}
        return stored


def read_lessons(memory: Mapping[str, Any], size: int) -> Lessons:
    """The lessons about this many features, whole or not at all."""

    def array(name: str, *shape: int) -> Floats:
        try:
            values = np.asarray(memory[name])
            is_sound = values.shape == shape and values.dtype != object
            is_sound = is_sound and np.abs(values).max() < _LARGEST_ENTRY
            if is_sound and len(shape) == 2:
                flaws = np.r_[-np.linalg.eigvalsh(values), np.abs(values - values.T).max()]
                is_sound = flaws.max() < _ROUNDING * (1 + np.trace(values))
        except (KeyError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise InputError(f"memory has a damaged {name!r}: start without it")
        return values.astype(float)

    safety, objective = (
        Belief(array(f"{name}_mean", size), array(f"{name}_covariance", size, size))
        for name in ("safety", "objective")
    )
    return Lessons(safety, objective, (array("peak_features", size), float(array("peak_value"))))
