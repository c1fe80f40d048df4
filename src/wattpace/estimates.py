"""Means with their 95% intervals."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A mean, and the half-width of its 95% interval."""

    mean: float
    ci95: float


def estimate(values: Iterable[float]) -> Estimate:
    """Student's interval for independent runs. NaN values are left out, and too few give NaN."""
    known = np.array([value for value in values if not math.isnan(value)])
    if len(known) < 2:
        return Estimate(float(known[0]) if len(known) else math.nan, math.nan)
    error = known.std(ddof=1) / math.sqrt(len(known))
    return Estimate(float(known.mean()), float(stdtrit(len(known) - 1, 0.975) * error))


def ratio(above: float, below: float) -> float:
    """The quotient, which is infinite over zero, or NaN for zero over zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.divide(above, below))
