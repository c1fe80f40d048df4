"""The settings weighed in one decision: all of a small space, or a sample of a large one."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from wattpace.tuner.pace.features import Belief
from wattpace.tuner.space import Floats, Indices, Space

MAX_WHOLE_SPACE = 2048
_NEARBY, _NEAREST, _ANYWHERE, _SEARCHED = 800, 100, 100, 4000
_PRODUCT_SIZE = 200_000  # BLAS keeps products this small on one thread, sparing the job's cores

Singles = NDArray[np.float32]
Precision = TypeVar("Precision", np.float32, np.float64)


class Forecast(NamedTuple):
    """A normal distribution for each setting of a pool."""

    means: Singles
    variances: Singles

    def chance_above(self, limit: float, added_variance: Singles | float = 0.0) -> Singles:
        """Each setting's chance of exceeding the limit."""
        return chance_above((limit - self.means) / np.sqrt(self.variances + added_variance))


def chance_above(z: NDArray[Precision]) -> NDArray[Precision]:
    """A normal's upper tail, as a logistic curve, whose heavier tail allows for a wrong model."""
    chances: NDArray[Precision] = 0.5 - 0.5 * np.tanh(0.9 * z)
    return chances


class Pool:
    """Settings in ascending order, with their features, each a row."""

    def __init__(self, indices: Indices, rows: Floats | Singles) -> None:
        self.indices, self._rows = indices, np.asarray(rows, dtype=np.float32)

    def only(self, positions: Indices) -> "Pool":
        """The pool of the settings at these positions."""
        return Pool(self.indices.take(positions), self._rows.take(positions, axis=0))

    def means(self, weights: Floats) -> Singles:
        """Features · weights at each setting."""
        return self._rows @ weights.astype(np.float32)

    def forecast(self, belief: Belief) -> Forecast:
        """The distribution of features · weights at each setting."""
        covariance, spreads = belief.covariance.astype(np.float32), np.empty_like(self._rows)
        step = _PRODUCT_SIZE // covariance.size + 1
        for at in range(0, len(spreads), step):
            np.matmul(self._rows[at : at + step], covariance, out=spreads[at : at + step])
        # Rounding can leave a variance of zero just below it.
        return Forecast(self.means(belief.mean), np.abs(np.einsum("sf,sf->s", spreads, self._rows)))


def sample_around(space: Space, centre: int, keep: Indices, rng: np.random.Generator) -> Indices:
    """Settings a few turns of the knobs away at every scale, some from anywhere, and `keep`."""
    sizes = np.array(space.shape)
    shape = (_NEARBY, len(sizes))
    turned = rng.random(shape) < len(sizes) ** -rng.random((_NEARBY, 1))
    steps = (sizes ** rng.random(shape)).astype(np.intp) * rng.choice([-1, 1], shape)
    nearby = space.find(np.clip(space.levels[centre] + turned * steps, 0, sizes - 1))
    # A sparse list may have no setting a few turns away, so the nearest of many are added.
    many = rng.integers(len(space), size=_SEARCHED)
    distances = np.abs(space.levels[many] - space.levels[centre]) @ (1 / sizes)
    nearest = many[np.argpartition(distances, _NEAREST)[:_NEAREST]]
    return np.unique(np.concatenate([nearby, nearest, many[:_ANYWHERE], keep, [space.floor]]))
