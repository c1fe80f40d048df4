"""Divides watts among claimants: a server's devices, or a circuit's servers."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Claim(NamedTuple):
    """What one claimant asks for. Its `least_w` outranks its other figures."""

    demand_w: float
    """What it would draw if it were let. Infinite if it is held back and cannot tell."""
    least_w: float = 0.0
    """What it draws however hard it is held."""
    most_w: float = math.inf
    guaranteed_w: float = 0.0
    """So much of its demand comes before anyone's priority."""
    priority: int = 0
    """A higher one has all its demand met before a lower one gets more than its guarantee."""
    weight: float = 1.0
    """Above zero. Rivals get watts above their least in this ratio."""


def divide(budget_w: float, claims: Sequence[Claim]) -> list[float]:
    """Each claimant's watts. They add up to the budget, to within rounding, or all have their most.

    The least comes first, then guarantees, then demand by priority, each by weighted max-min
    fairness. What nobody demands is handed out by weight, as room to grow. A budget that cannot
    cover the least cuts everyone's in proportion.
    """
    needed_w = sum(claim.least_w for claim in claims)
    if budget_w <= needed_w:
        return [claim.least_w * max(budget_w, 0.0) / (needed_w or 1.0) for claim in claims]
    # From here on, watts are counted above each claimant's least.
    left_w, weights = budget_w - needed_w, [claim.weight for claim in claims]
    most_w = [max(claim.most_w - claim.least_w, 0.0) for claim in claims]
    wanted_w = [
        min(max(claim.demand_w - claim.least_w, 0.0), most)
        for claim, most in zip(claims, most_w, strict=True)
    ]
    owed_w = [
        min(max(claim.guaranteed_w - claim.least_w, 0.0), wanted)
        for claim, wanted in zip(claims, wanted_w, strict=True)
    ]
    nothing = [0.0] * len(claims)
    given_w, left_w = _fill(left_w, nothing, owed_w, weights)
    ranks: dict[int, list[int]] = {}
    for index, claim in enumerate(claims):
        ranks.setdefault(-claim.priority, []).append(index)
    for _, rank in sorted(ranks.items()):
        filled_w, left_w = _fill(
            left_w, *([of[i] for i in rank] for of in (given_w, wanted_w, weights))
        )
        for index, watts in zip(rank, filled_w, strict=True):
            given_w[index] = watts
    room_w = [
        most - given if given < most else 0.0 for most, given in zip(most_w, given_w, strict=True)
    ]
    spare_w, _ = _fill(left_w, nothing, room_w, weights)
    return [
        c.least_w + given + spare for c, given, spare in zip(claims, given_w, spare_w, strict=True)
    ]


def _fill(
    watts: float, from_w: list[float], to_w: list[float], weights: list[float]
) -> tuple[list[float], float]:
    """Raise a level until the watts are spent. Each has level × weight, within its two bounds.

    Returns what each then has, and the watts left over.
    """
    rising = [bounds for bounds in zip(from_w, to_w, weights, strict=True) if bounds[0] < bounds[1]]
    room_w = sum(high - low for low, high, _ in rising)
    if room_w <= watts:
        return list(to_w), watts if math.isinf(watts) else watts - room_w
    turns = [(low / weight, weight) for low, _, weight in rising]
    turns += [(high / weight, -weight) for _, high, weight in rising]
    level = slope = 0.0
    for at, change in sorted(turns):
        if slope > 0 and slope * (at - level) >= watts:
            level += watts / slope
            break
        watts -= slope * (at - level)
        level, slope = at, slope + change
    bounds = zip(from_w, to_w, weights, strict=True)
    return [min(max(level * weight, low), high) for low, high, weight in bounds], 0.0
