"""The settings weighed in one decision: all of a small space, or a sample of a large one."""

from typing import NamedTuple

import numpy as np

from wattpace.tuner.pace.features import Belief, Features
from wattpace.tuner.space import Floats, Indices, Space

MAX_WHOLE_SPACE = 2048
_NEARBY, _ANYWHERE = 800, 200
_BATCH = 64  # products this small stay on one thread, which is faster and spares the job's cores


class Forecast(NamedTuple):
    """A normal distribution for each setting of a pool."""

    means: Floats
    variances: Floats

    def chance_above(self, limit: float, margin: Floats | float = 0.0) -> Floats:
        """Each setting's chance of exceeding the limit, with `margin` as a further deviation."""
        return chance_above((limit - self.means) / np.sqrt(self.variances + margin**2))


def chance_above(z: Floats) -> Floats:
    """A normal's upper tail, as a logistic curve, whose heavier tail allows for a wrong model."""
    return 1 / (1 + np.exp(np.minimum(1.8 * z, 50)))


class Pool:
    """Settings in ascending order, with their features laid out for fast forecasts."""

    def __init__(self, features: Features, indices: Indices) -> None:
        self.indices = indices
        padded = np.resize(indices, -(-len(indices) // _BATCH) * _BATCH)
        batches = features.of(padded).reshape(-1, _BATCH, features.size)
        self._batches = np.ascontiguousarray(batches.mT, dtype=np.float32)

    def forecast(self, belief: Belief) -> Forecast:
        """The distribution of features · weights at each setting."""
        both = np.vstack([belief.covariance, belief.mean]).astype(np.float32) @ self._batches
        variances = np.einsum("bfs,bfs->bs", both[:, :-1], self._batches)
        count = len(self.indices)
        return Forecast(
            both[:, -1].astype(float).ravel()[:count],
            np.maximum(variances.astype(float).ravel()[:count], 0),
        )


def sample_around(space: Space, centre: int, keep: Indices, rng: np.random.Generator) -> Indices:
    """Settings a few turns of the knobs away at every scale, some from anywhere, and `keep`."""
    sizes = np.array(space.shape)
    shape = (_NEARBY, len(sizes))
    turned = rng.random(shape) < len(sizes) ** -rng.random((_NEARBY, 1))
    steps = (sizes ** rng.random(shape)).astype(np.intp) * rng.choice([-1, 1], shape)
    nearby = space.find(np.clip(space.levels[centre] + turned * steps, 0, sizes - 1))
    anywhere = rng.integers(len(space), size=_ANYWHERE)
    return np.unique(np.concatenate([nearby, anywhere, keep, [space.floor]]))
