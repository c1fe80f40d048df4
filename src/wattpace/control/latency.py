"""The lowest value of one dial that keeps a service's latency under a target."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence

_STEADY_AIM, _BURSTY_AIM = 0.85, 0.3  # of the target
# For each reading. A steady load may be near saturation, while a bursty one's lulls are short.
_STEADY_FALL, _BURSTY_FALL = 0.03, 0.2
_JUMPS_REMEMBERED = 600  # one reading in a hundred may miss, so this spans several such jumps
_NEGLIGIBLE = 0.05  # of the target


class Latency:
    """A burst comes faster than any reading, so it keeps room for the largest recent jump.

    Args:
        shares: The dial's values as rising shares of its top.
    """

    def __init__(self, shares: Sequence[float], target_s: float) -> None:
        self._shares, self._target_s, self._position = shares, target_s, 1.0
        self._loads: deque[float] = deque(maxlen=2)
        """What the latency would have been at the top, as a share of the target."""
        self._jumps = deque([1.0], maxlen=_JUMPS_REMEMBERED)
        self.index = len(shares) - 1
        self.readings = self.misses = 0

    def observe(self, latency_s: float | None) -> None:
        """Take an interval, and set `index`. With no figure, or a miss, it goes to the top."""
        position = 1.0
        if latency_s is not None:
            self.readings += 1
            self.misses += latency_s > self._target_s
            load = max(self._shares[self.index] * latency_s / self._target_s, _NEGLIGIBLE)
            self._jumps.append(max(load / max(self._loads, default=load), 1.0))
            self._loads.append(load)
            aim = max(_STEADY_AIM / max(self._jumps), _BURSTY_AIM)
            burstiness = (_STEADY_AIM - aim) / (_STEADY_AIM - _BURSTY_AIM)
            fall = _STEADY_FALL + burstiness * (_BURSTY_FALL - _STEADY_FALL)
            if latency_s <= self._target_s:
                position = max(max(self._loads) / aim, self._position - fall)
        self._position = min(max(position, self._shares[0]), 1.0)
        self.index = min(bisect_left(self._shares, self._position), len(self._shares) - 1)
