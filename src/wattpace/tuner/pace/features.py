"""Settings as features whose weights are elasticities: a 1% turn of a knob gives how many %?"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from wattpace.tuner.space import Floats, Indices, Space

_MAX_SEGMENTS = 5
_MAX_KNOBS_IN_PAIRS = 8
_MAX_SPAN = 6.0


@dataclass(frozen=True)
class Axis:
    """One knob that has a choice, measured from its safest value."""

    knob: int
    name: str
    positions: Floats
    """Each value's distance from the first, in logs where the values allow it."""
    knots: Floats

    @property
    def span(self) -> float:
        """The distance from the safest value to the boldest."""
        return float(self.positions[-1])


def _axis(knob: int, name: str, numbers: Floats) -> Axis:
    steps = np.diff(numbers)
    is_ordered = bool((steps > 0).all() or (steps < 0).all())
    if is_ordered and numbers.min() > 0:
        positions = np.abs(np.log(numbers / numbers[0]))
        positions *= min(1, _MAX_SPAN / positions[-1])
    else:
        # A switch counts as a doubling, and a longer list as a little more.
        positions = np.linspace(0, np.log(min(len(numbers), 4)), len(numbers))
    knots = positions
    if len(positions) > _MAX_SEGMENTS + 1:
        # Halfway between even in logs and even in rank, so that neither end is coarse.
        evenness = (positions / positions[-1] + np.linspace(0, 1, len(positions))) / 2
        knots = np.interp(np.linspace(0, 1, _MAX_SEGMENTS + 1), evenness, positions)
    return Axis(knob, name, positions, knots)


class Features:
    """A bent line for each knob, a product for each pair of knobs, and last a constant 1."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.axes = [
            _axis(knob, name, numbers)
            for knob, (name, numbers) in enumerate(zip(space.knobs, space.numbers, strict=True))
            if len(numbers) > 1
        ]
        self.pairs = list(combinations(range(min(len(self.axes), _MAX_KNOBS_IN_PAIRS)), 2))
        self.size = sum(len(axis.knots) - 1 for axis in self.axes) + len(self.pairs) + 1

        # Every knob's positions end to end, and for each feature the axes that it reads.
        self._knobs = np.array([axis.knob for axis in self.axes], dtype=np.intp)
        self._positions = np.concatenate([[], *(axis.positions for axis in self.axes)])
        counts = np.array([len(axis.positions) for axis in self.axes], dtype=np.intp)
        self._offsets = np.cumsum(counts) - counts
        self._middles = self._positions[self._offsets + counts // 2]
        segments = [len(axis.knots) - 1 for axis in self.axes]
        self._axis_of_segment = np.repeat(np.arange(len(self.axes)), np.array(segments, np.intp))
        self._starts = np.concatenate([[], *(axis.knots[:-1] for axis in self.axes)])
        self._widths = np.concatenate([[], *(np.diff(axis.knots) for axis in self.axes)])
        self._firsts, self._seconds = np.array(self.pairs, dtype=np.intp).reshape(-1, 2).T

    def of(self, indices: Indices) -> Floats:
        """An array of shape (settings, `size`)."""
        positions = self._positions[self._offsets + self.space.levels[indices][:, self._knobs]]
        along = np.maximum(positions[:, self._axis_of_segment] - self._starts, 0)
        centred = positions - self._middles
        products = centred[:, self._firsts] * centred[:, self._seconds]
        return np.hstack([np.minimum(along, self._widths), products, np.ones((len(indices), 1))])

    def of_one(self, index: int) -> Floats:
        """One setting's features."""
        return self.of(np.array([index])).ravel()


@dataclass(frozen=True)
class Belief:
    """A normal distribution over the features' weights."""

    mean: Floats
    covariance: Floats

    def blend(self, other: "Belief", share: float) -> "Belief":
        """The normal that matches a mixture holding `share` of the other belief."""
        gap = other.mean - self.mean
        covariance = self.covariance + share * (other.covariance - self.covariance)
        return Belief(
            self.mean + share * gap, covariance + share * (1 - share) * np.outer(gap, gap)
        )

    def widened(self, other: "Belief", share: float) -> "Belief":
        """The same mean, with this share of the other belief's doubt added."""
        return Belief(self.mean, self.covariance + share * other.covariance)

    def through(self, features: Floats, value: float) -> "Belief":
        """The same slopes, with the constant set so that these features give exactly this value."""
        mean, covariance = self.mean.copy(), self.covariance.copy()
        mean[-1] += value - mean @ features
        covariance[-1] -= features @ covariance
        covariance[:, -1] -= covariance @ features
        return Belief(mean, covariance)

    def last(self, count: int) -> "Belief":
        """The belief about the last `count` entries alone."""
        return Belief(self.mean[-count:], self.covariance[-count:, -count:])
