"""Settings that broke the cap as soon as they were tried."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from wattpace.tuner.space import Indices, Space

_READINGS_KEPT = 200  # not for ever, since a spike from elsewhere can fall on a try


class Cliffs:
    """A smooth model would try just past a cliff again and again. The knobs' order rules it out."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._tries: deque[tuple[int, int, float]] = deque()
        self._readings = 0

    def observe(self, index: int, safety: float, is_failed_try: bool) -> None:
        """Take a reading, which may be from a step up that broke the cap."""
        self._readings += 1
        if is_failed_try:
            self._tries.append((self._readings, index, safety))
        if self._tries and self._tries[0][0] < self._readings - _READINGS_KEPT:
            self._tries.popleft()

    def lie_beyond(self, indices: Indices, cap: float) -> NDArray[np.bool_]:
        """Which settings are, in every knob, at least as bold as a try that read over this cap."""
        beyond = np.zeros(len(indices), dtype=bool)
        for _, index, safety in self._tries:
            if safety >= cap:
                beyond |= (self._space.levels[indices] >= self._space.levels[index]).all(axis=1)
        return beyond
