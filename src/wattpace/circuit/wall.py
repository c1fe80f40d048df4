"""What a limit with a wall meter leaves its nodes. No I/O and no clock."""

import math
from collections import deque

from wattpace.circuit.allocator import Budget
from wattpace.control.line import Prior
from wattpace.control.slow_meter import SlowMeter

_SUPPLIES = Prior(1.15, 0.2)  # watts at the wall for each watt that the nodes count
_SPAN_S, _SPANS_REMEMBERED = 30.0, 120
_MARGIN, _BAND = 0.005, 0.01  # of the budget


class Wall:
    """Learns the meter as a line in the nodes' watts: the supplies' losses, and all other load."""

    def __init__(self, nodes_w: float, meter_w: float) -> None:
        self._model, self._is_blind = SlowMeter(_SUPPLIES, nodes_w, meter_w), False
        self._unread: frozenset[str] = frozenset()
        self._least_gap_w, self._span_s = math.inf, 0.0
        self._gaps_w = deque([0.0], maxlen=_SPANS_REMEMBERED)
        self._budget = Budget(0.0, 0.0)

    def observe(
        self,
        nodes_w: float,
        meter_w: float | None,
        duration_s: float,
        unread: frozenset[str] = frozenset(),
    ) -> None:
        """Take one round. What `nodes_w` lacks of the `unread` nodes passes for other load."""
        self._is_blind = meter_w is None
        if meter_w is not None and unread != self._unread:  # the line is now another one
            self._model, self._unread = SlowMeter(_SUPPLIES, nodes_w, meter_w), unread
        self._model.add(nodes_w, meter_w, duration_s)
        self._span_s += duration_s

    def budget(self, caps: Budget) -> Budget:
        """The nodes' part of the caps. What must last allows for the other load's recent peak."""
        lasting_w = self._within(caps.lasting_w)
        # Of each span only the least gap counts, since the model is wary just after any change.
        gap_w = 0.0 if self._unread or self._is_blind else caps.lasting_w - lasting_w
        self._least_gap_w = min(self._least_gap_w, gap_w)
        if self._span_s >= _SPAN_S:
            self._gaps_w.append(self._least_gap_w)
            self._least_gap_w, self._span_s = math.inf, 0.0
        lasting_w = min(lasting_w, caps.lasting_w - max(self._gaps_w))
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
