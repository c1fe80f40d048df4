"""What a rating would cost a rack's servers under each way of sharing it, from their own watts."""

from wattpace.rack.planning.alignment import Aligned, align
from wattpace.rack.planning.demand import Demand, guess_idle_w
from wattpace.rack.planning.plan import Plan, Way, make_plan
from wattpace.rack.planning.powers import choose_powers
from wattpace.rack.planning.sprinting import Powers

__all__ = [
    "Aligned",
    "Demand",
    "Plan",
    "Powers",
    "Way",
    "align",
    "choose_powers",
    "guess_idle_w",
    "make_plan",
]
