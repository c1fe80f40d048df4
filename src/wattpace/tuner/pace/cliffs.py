"""Tries that broke the cap. A smooth model alone would step past a cliff again and again."""

from dataclasses import dataclass

import numpy as np

from wattpace.tuner.space import Floats

_NEARLY_CERTAIN = 0.99


@dataclass
class Cliff:
    """The cap is crossed somewhere between two rows of levels, one of them bolder in some knob."""

    safe: Floats
    failed: Floats
    safety: float
    """What was read at `failed`."""
    expires_at: int

    def advance(self, levels: Floats) -> None:
        """Take a setting that has read under the cap."""
        if 0 < (share := self._shares(levels)) < 1:
            self.safe = self.safe + share * (self.failed - self.safe)

    def risks(self, levels: Floats) -> Floats:
        """−log(the chance that each setting stops short), if any place is as likely as another."""
        return np.asarray(-np.log1p(-self._shares(levels).clip(0, _NEARLY_CERTAIN)))

    def _shares(self, levels: Floats) -> Floats:
        """How much of the way each setting has gone in every knob."""
        raised = self.failed > self.safe
        gone = (levels - self.safe) / np.where(raised, self.failed - self.safe, 1)
        return np.asarray(np.where(raised, gone, levels >= self.failed).min(axis=-1))
