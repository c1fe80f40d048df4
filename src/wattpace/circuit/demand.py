"""What a node asks its head for, from what its throttle has seen. No I/O and no clock."""

import math
from collections import deque
from dataclasses import dataclass

from wattpace.circuit.lease import Figure

_METERED_TICKS, _TICKS, _HELD_TICKS = 5, 3, 2
# Of the watts above idle. With less, the throttle would take a steady load for a hungry one.
_HEADROOM, _HEADROOM_TO_STEP_UP = 0.025, 0.25
_HEADROOM_OF_ALL = 0.002  # of all the watts, for an idle machine's noise
# A hardware limit binds unseen by the throttle. It shows as watts so near to it, and a node that is
# not held must be clear of that.
_AT_THE_LIMIT, _HEADROOM_UNDER_A_LIMIT = 0.02, 0.05  # of all the watts
QUOTA_FLOOR = 0.002
"""The share of its CPU time that a cgroup keeps by default. It is set aside even while idle."""
_BEYOND_WORST_CASE = 1.05  # the throttle aims a little under its cap


@dataclass(frozen=True, slots=True)
class Need:
    """A node's watts, and its claim."""

    watts: Figure | None
    least_w: Figure
    demand_w: Figure
    most_w: Figure

    @classmethod
    def unknown(cls, worst_case_w: float) -> "Need":
        """Of a node that cannot tell, and so asks for all that it could use."""
        most_w = _BEYOND_WORST_CASE * worst_case_w
        return cls(None, 0.0, most_w, most_w)

    @property
    def is_hungry(self) -> bool:
        """Whether it is held back, and cannot tell by how much."""
        return self.demand_w >= self.most_w


class Demand:
    """Its figures move in steps, since each change of a lease cuts short the tuner's interval.

    Args:
        floor_share: The share of its full load that the throttle cannot take from the node.
    """

    def __init__(self, worst_case_w: float, floor_share: float) -> None:
        self._worst_case_w, self._floor_share = worst_case_w, floor_share
        self._watts: deque[float] = deque(maxlen=_METERED_TICKS)
        self._held: deque[bool] = deque(maxlen=_TICKS)
        self._least_w = self._demand_w = self._floor_w = 0.0
        self._has_limit, self._lowest_w = False, math.inf

    def observe(self, watts: float, is_held: bool, hardware_w: float | None = None) -> None:
        """Take one tick. `hardware_w` is the limit that the hardware holds, if it has one."""
        self._has_limit, self._lowest_w = hardware_w is not None, min(self._lowest_w, watts)
        self._watts.append(watts)
        self._held.append(is_held or watts >= (1 - _AT_THE_LIMIT) * (hardware_w or math.inf))

    def could_not_hold(self, watts: float, base_w: float) -> None:
        """The node drew so much, over its lease, though it was held to its floor."""
        self._floor_w = (1 + 2 * _HEADROOM_OF_ALL) * watts - self._idle_w(base_w, watts)

    def need(self, base_w: float, *, can_step_up: bool = False) -> Need:
        """`can_step_up` says that a knob is below its top, so the tuner might use more."""
        if not self._watts:
            return Need.unknown(self._worst_case_w)
        watts, most_w = sum(self._watts) / len(self._watts), _BEYOND_WORST_CASE * self._worst_case_w
        lately_w = max(list(self._watts)[-_TICKS:])
        base_w = self._idle_w(base_w, watts)
        noise_w = _HEADROOM_OF_ALL * watts
        least_w = base_w + max(self._floor_share * (self._worst_case_w - base_w), self._floor_w)
        self._least_w = _just_over(self._least_w, least_w, noise_w)
        headroom_w = (_HEADROOM_TO_STEP_UP if can_step_up else _HEADROOM) * (lately_w - base_w)
        wanted_w = lately_w * (1 + _HEADROOM_UNDER_A_LIMIT * self._has_limit) + headroom_w + noise_w
        self._demand_w = _just_over(self._demand_w, wanted_w, (headroom_w + noise_w) / 2)
        is_hungry = sum(self._held) >= _HELD_TICKS
        demand_w = most_w if is_hungry else min(self._demand_w, most_w)
        return Need(watts, self._least_w, demand_w, most_w)

    def _idle_w(self, base_w: float, watts: float) -> float:
        # A hardware limit flattens the throttle's line, whose base then says nothing of idle.
        return min(base_w, watts, self._lowest_w if self._has_limit else watts)


def _just_over(held_w: float, wanted_w: float, band_w: float) -> float:
    return held_w if wanted_w <= held_w <= wanted_w + band_w else wanted_w + band_w / 2
