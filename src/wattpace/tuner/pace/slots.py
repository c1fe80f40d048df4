"""The settings run lately, each with a slot in the trackers for its quirk."""

from collections.abc import Callable

import numpy as np

from wattpace.tuner.pace.features import Belief, Features
from wattpace.tuner.pace.pool import Forecast, Pool
from wattpace.tuner.pace.tracker import QUIRK_DEVIATION, QUIRKS
from wattpace.tuner.space import Floats, Indices


class Slots:
    """Gives the slot of the setting unused for longest to each new one."""

    def __init__(self, features: Features, free_slot: Callable[[int], None]) -> None:
        self._features, self._free_slot = features, free_slot
        self._slot_of: dict[int, int] = {}
        self._rows = np.eye(QUIRKS, QUIRKS + features.size)
        self.settings: Indices = np.empty(0, dtype=np.intp)
        """The setting in each slot."""

    def use(self, index: int) -> Floats:
        """The trackers' row for this setting."""
        slot = self._slot_of.pop(index, None)
        if slot is None:
            if len(self.settings) < QUIRKS:
                slot, self.settings = len(self.settings), np.append(self.settings, index)
            else:
                slot = self._slot_of.pop(next(iter(self._slot_of)))
                self.settings[slot] = index
                self._free_slot(slot)
            self._rows[slot, QUIRKS:] = self._features.of_one(index)
        self._slot_of[index] = slot
        return np.array(self._rows[slot])

    def forecast(self, pool: Pool, belief: Belief) -> Forecast:
        """A tracker's forecast for a pool that holds these settings. Others' quirks are unknown."""
        means, variances = pool.forecast(belief.last(self._features.size))
        variances += QUIRK_DEVIATION**2
        rows, positions = self._rows[: len(self.settings)], pool.indices.searchsorted(self.settings)
        means[positions] = rows @ belief.mean
        variances[positions] = np.maximum(np.vecdot(rows @ belief.covariance, rows), 0)
        return Forecast(means, variances)
