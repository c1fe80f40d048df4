"""Any objective on a scale where a difference means a share."""

import math

_SMALLEST_SHARE = 0.02
_LARGEST = 1e300  # a quotient of extreme readings can overflow


class ObjectiveScale:
    """Logs for a rate. An objective that can be negative is scaled by its size instead."""

    def __init__(self) -> None:
        self._magnitude = 0.0
        self._is_signed = False

    def convert(self, objective: float | None) -> float | None:
        """The reading on the scale, or None where it says nothing."""
        if objective is None:
            return None
        if self._is_signed or objective < 0:
            if not self._is_signed:
                self._magnitude, self._is_signed = max(self._magnitude, -objective), True
            return math.asinh(max(min(objective / self._magnitude, _LARGEST), -_LARGEST))
        if objective > 0:
            self._magnitude = objective
            return math.log(objective)
        return math.log(_SMALLEST_SHARE * self._magnitude) if self._magnitude else None
