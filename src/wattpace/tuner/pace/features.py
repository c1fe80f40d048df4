"""Settings as features whose weights are elasticities: a 1% turn of a knob gives how many %?"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from wattpace.tuner.space import Floats, Indices, Space

# Stored memory holds weights of these features, so they are part of its format.
_MAX_SEGMENTS, _MAX_KNOBS_IN_PAIRS, _MAX_SPAN = 5, 8, 6.0


class Axis(NamedTuple):
    """One knob that has a choice, measured from its safest value."""

    knob: int
    name: str
    positions: Floats
    """Each value's distance from the first, in logs where the values allow it."""
    knots: Floats


def _axis(knob: int, name: str, numbers: Floats) -> Axis:
    steps = np.diff(numbers)
    if ((steps > 0).all() or (steps < 0).all()) and numbers.min() > 0:
        positions = np.abs(np.log(numbers / numbers[0]))
        positions *= min(1, _MAX_SPAN / positions[-1])
    else:
        # A switch counts as a doubling, and a longer list as a little more.
        positions = np.linspace(0, np.log(min(len(numbers), 4)), len(numbers))
    if len(positions) <= _MAX_SEGMENTS + 1:
        return Axis(knob, name, positions, positions)
    # Halfway between even in logs and even in rank, so that neither end is coarse.
    evenness = (positions / positions[-1] + np.linspace(0, 1, len(positions))) / 2
    knots = np.interp(np.linspace(0, 1, _MAX_SEGMENTS + 1), evenness, positions)
    return Axis(knob, name, positions, knots)


class Features:
    """A bent line for each knob, a product for each pair of knobs, and last a constant 1."""

    def __init__(self, space: Space) -> None:
        self.space = space
        knobs = enumerate(zip(space.knobs, space.numbers, strict=True))
        self.axes = [_axis(knob, name, values) for knob, (name, values) in knobs if len(values) > 1]
        self.pairs = list(combinations(range(min(len(self.axes), _MAX_KNOBS_IN_PAIRS)), 2))
        self.size = sum(len(axis.knots) - 1 for axis in self.axes) + len(self.pairs) + 1

    def of(self, indices: Indices) -> Floats:
        """An array of shape (settings, `size`)."""
        levels, lines, centred = self.space.levels[indices], [], []
        for knob, _, positions, knots in self.axes:
            at = positions[levels[:, knob]]
            lines.append(np.minimum(np.maximum(at - knots[:-1, None], 0), np.diff(knots)[:, None]))
            centred.append(at - positions[len(positions) // 2])
        products = [centred[one] * centred[other] for one, other in self.pairs]
        return np.vstack([*lines, *products, np.ones(len(indices))]).T


class Belief(NamedTuple):
    """A normal distribution over the features' weights."""

    mean: Floats
    covariance: Floats

    def through(self, row: Floats, value: float) -> "Belief":
        """The same slopes, with the constant set so that these features give exactly this value."""
        mean, covariance = self.mean.copy(), self.covariance.copy()
        mean[-1] += value - mean @ row
        covariance[-1] -= row @ covariance
        covariance[:, -1] -= covariance @ row
        return Belief(mean, covariance)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Weights, one row for each draw."""
        return rng.multivariate_normal(*self, count, check_valid="ignore", method="eigh")
