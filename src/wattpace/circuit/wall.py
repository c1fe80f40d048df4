"""What a limit with a wall meter leaves its nodes. No I/O and no clock."""

import math

from wattpace.circuit.allocator import Budget
from wattpace.control.line import Prior
from wattpace.control.slow_meter import SlowMeter

_SUPPLIES = Prior(1.15, 0.2)  # watts at the wall for each watt that the nodes count
_SETTLED_S, _PEAK_LASTS_S = 30.0, 3600.0
_MARGIN, _BAND = 0.005, 0.01  # of the budget


class Wall:
    """Learns the meter as a line in the nodes' watts: the supplies' losses, and all other load."""

    def __init__(self, nodes_w: float, meter_w: float) -> None:
        self._model, self._is_blind = SlowMeter(_SUPPLIES, nodes_w, meter_w), False
        self._unread: frozenset[str] = frozenset()
        self._model_age_s = self._peak_age_s = 0.0
        self._peak_gaps_w = [-math.inf] * 2  # in the hour before, and in this one
        self._budget = Budget(0.0, 0.0)

    def observe(
        self,
        nodes_w: float,
        meter_w: float | None,
        duration_s: float,
        unread: frozenset[str] = frozenset(),
    ) -> None:
        """Take one round. The nodes that are `unread` pass for other load."""
        self._is_blind = meter_w is None
        if meter_w is not None and unread != self._unread:  # the line is now another one
            self._model, self._model_age_s = SlowMeter(_SUPPLIES, nodes_w, meter_w), 0.0
            self._unread = unread
        self._model.add(nodes_w, meter_w, duration_s)
        self._model_age_s += duration_s
        if unread or self._is_blind or self._model_age_s < _SETTLED_S:
            return
        self._peak_age_s += duration_s
        if self._peak_age_s > _PEAK_LASTS_S:
            self._peak_age_s, self._peak_gaps_w = 0.0, [self._peak_gaps_w[1], -math.inf]
        self._peak_gaps_w[1] = max(self._peak_gaps_w[1], self._model.at(nodes_w) - nodes_w)

    def budget(self, caps: Budget) -> Budget:
        """The nodes' part of the caps. What must last allows for the other load's recent peak."""
        lasting_w = min(self._within(caps.lasting_w), caps.lasting_w - max(self._peak_gaps_w))
        now_w = lasting_w if self._is_blind else self._within(caps.now_w)
        now_w, lasting_w = map(_just_under, self._budget, (now_w, lasting_w))
        self._budget = Budget(now_w, min(lasting_w, now_w))
        return self._budget

    def _within(self, cap_w: float) -> float:
        # Never over the cap itself: a meter that reads low must not let the nodes break it.
        return min(self._model.load_within(cap_w, 0.0), cap_w)


def _just_under(held_w: float, wanted_w: float) -> float:
    wanted_w = max(wanted_w, 0.0)
    return held_w if (1 - _BAND) * wanted_w <= held_w <= wanted_w else (1 - _MARGIN) * wanted_w
