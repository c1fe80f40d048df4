"""A job's lasting phases: when one ends, and how much exploring each is worth."""

import math
from collections import deque

import numpy as np

from wattpace.tuner.pace.tracker import QUIRKS
from wattpace.tuner.space import Floats

_BLOCK_READINGS = 20
_BLOCKS_KEPT = 7
_CHANGE = 0.1
_SHORTEST_PHASE, _LONGEST_PHASE = 60, 3600  # readings
_KEENEST_AT_READING = 90
_OPTIMISM_AT_FIRST, _OPTIMISM, _OPTIMISM_OF_PROBES = 0.3, 1.0, 6.0
_READINGS_PER_PROBE = 6
_READINGS_REPAYING_A_TRY = 20


class ChangeDetector:
    """Notices a block of readings unlike all the recent ones, once settings are allowed for.

    Phases that keep coming round are thus one phase.
    """

    def __init__(self) -> None:
        self._block: list[Floats] = []
        self._blocks: deque[Floats] = deque(maxlen=_BLOCKS_KEPT)

    def has_changed(self, row: Floats, value: float, state: Floats) -> bool:
        """Take the log of a reading. `state` is the tracker's estimate for a row's entries."""
        self._block.append(np.append(row[QUIRKS:], value))
        if len(self._block) < _BLOCK_READINGS:
            return False
        self._blocks.append(np.array(self._block))
        self._block = []
        blocks = np.array(self._blocks)
        effects = blocks[:, :, :-1] @ state[QUIRKS:]
        # Medians, so that one spike or one try beyond a cliff is no change of phase.
        heights = np.median(blocks[:, :, -1] - effects, axis=1)
        shifts = heights[-1] - heights[:-1]
        # The effect of a change of setting is only estimated, so it widens the tolerance.
        tolerances = _CHANGE + np.abs(effects[-1].mean() - effects[:-1].mean(axis=1)) / 2
        return bool(len(shifts) and ((shifts > tolerances).all() or (shifts < -tolerances).all()))


class Phase:
    """Exploring pays in proportion to the time left, which is guessed from the time gone.

    So keenness starts near zero, since the job may be short, rises, and dies away once there has
    been time to learn.
    """

    def __init__(self) -> None:
        self._readings = 0

    def ends(self, readings_changed: bool) -> bool:
        """Count a reading. A phase also ends by age, in case other settings changed unseen."""
        self._readings += 1
        if self._readings <= (_SHORTEST_PHASE if readings_changed else _LONGEST_PHASE):
            return False
        self._readings = 0
        return True

    def reopen(self) -> None:
        """Explore again, as when a higher cap brings untried settings within reach."""
        self._readings = min(self._readings, _SHORTEST_PHASE)

    @property
    def is_probing(self) -> bool:
        """Whether the next reading is one of the few spent on reaching far afield."""
        return self._readings % _READINGS_PER_PROBE == 0

    @property
    def optimism(self) -> float:
        """The deviations by which an uncertain objective is overrated."""
        at_first = _OPTIMISM_AT_FIRST * math.exp(-self._readings / (3 * _KEENEST_AT_READING))
        return at_first + self._keenness * (_OPTIMISM_OF_PROBES if self.is_probing else _OPTIMISM)

    @property
    def daring(self) -> float:
        """From 0 to 1, how far a probe may risk the cap to learn what lies beyond the safe set."""
        return self._keenness * self.is_probing

    @property
    def horizon(self) -> float:
        """The readings over which one risky try is paid back."""
        return 1 + _READINGS_REPAYING_A_TRY * self._keenness

    @property
    def _keenness(self) -> float:
        age = self._readings / _KEENEST_AT_READING
        return (age * math.exp(1 - age)) ** 4
