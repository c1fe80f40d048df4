"""The best nominal and sprint powers, or no reserve if none beats an even split.

The best are those that get the most work done. A reserve takes a server's first watts to pay for
its last, so powers that serve more watts than an even split may well do less work.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from wattpace.rack.planning.demand import Demand
from wattpace.rack.planning.sprinting import ROUND_S, Played, Powers, play

TOLERANCE = 0.005
_LEAST_GAIN = 0.002  # of the demand: less is within chance, and not worth an emergency
_LEAST_WORK = 1.05  # times the even split's. Work is modelled, and smaller gains proved false
_LEAST_SPRINT_OVER_NOMINAL = 1.1  # a coordinator cannot tell a sprint of under 5% from none
_LEAST_NOMINAL = 0.25  # of the even split's watts above idle, so that a server never stands still
_SPRINT_QUANTILES = (0.99, 0.75, 0.4)  # of the readings over the budget
_SEAT_COUNTS = 14
_USUAL_FILL = 0.35  # of the seats. It only decides where the search starts
_MOST_TRIALS = 10
# In rounds of one server, to which each round of a rack adds about 250 for its overhead.
_TRIAL_EFFORT, _FINAL_EFFORT, _ROUND_OVERHEAD = 1_500_000, 15_000_000, 250
_LEAST_ROUNDS, _DAY_ROUNDS = 1440, 8640

Place = tuple[int, int]


class Shares(NamedTuple):
    """Of the demand, and of the work."""

    served: float
    work: float

    def are_met_by(self, other: "Shares | Played") -> bool:
        return other.served >= self.served and other.work >= self.work


def choose_powers(
    demand: Demand, budget_w: float, tolerance: float = TOLERANCE
) -> tuple[Powers, Played | None]:
    """The powers, and what sprinting with them came to: None where no reserve is held."""
    served, work = demand.served(demand.capped_w(budget_w)), demand.work(budget_w)
    least = Shares(served + _LEAST_GAIN, _LEAST_WORK * work)
    if best := search(demand, budget_w, tolerance, least):
        played = confirm(demand, budget_w, best, tolerance)
        if least.are_met_by(played) and played.over_rating <= tolerance:
            return best, played
    # Nobody can sprint, but a coordinator wants a sprint power, and has none to spare for it.
    nominal_w = _floored(budget_w)
    return Powers(nominal_w, math.ceil(max(demand.peak_w, 1.5 * nominal_w)), 0), None


def confirm(demand: Demand, budget_w: float, powers: Powers, tolerance: float) -> Played:
    """Play for longer and with other luck than the search had, which favours the lucky."""
    rounds = _rounds(demand, _FINAL_EFFORT, _DAY_ROUNDS)
    return play(demand, budget_w, powers, tolerance, rounds, seed=1)


def could_meet(demand: Demand, budget_w: float, tolerance: float, least: Shares) -> bool:
    """Whether any powers might do so well, which spares playing those that cannot."""
    # With no tolerance there are only turns. They give a server its sprint power at times that it
    # did not choose, which serves no more than the same watts spread evenly.
    if not tolerance or demand.served(demand.shared_w(budget_w)) < least.served:
        return False
    hopes = (_at_best(demand, powers, 1.0) for _, powers in _grid(demand, budget_w))
    return any(map(least.are_met_by, hopes))


def search(
    demand: Demand, budget_w: float, tolerance: float, least: Shares, *, first: bool = False
) -> Powers | None:
    """Climb to the powers that do the most work, or the `first` found, if they meet the `least`."""
    if not could_meet(demand, budget_w, tolerance, least):
        return None
    grid = dict(_grid(demand, budget_w))
    hopes = {place: _at_best(demand, powers, 1.0) for place, powers in grid.items()}
    hopes = {place: hope for place, hope in hopes.items() if least.are_met_by(hope)}

    def merit(played: Played) -> tuple[bool, bool, float]:
        # After many emergencies agents go back to their turns for longer than a trial lasts.
        return least.are_met_by(played), played.over_rating <= tolerance / 2, played.work

    rounds, tried = _rounds(demand, _TRIAL_EFFORT, _LEAST_ROUNDS), dict[Place, Played]()
    untried = [max(hopes, key=lambda place: _at_best(demand, grid[place], _USUAL_FILL).work)]
    while untried and len(tried) < _MOST_TRIALS:
        tried[untried[0]] = play(demand, budget_w, grid[untried[0]], tolerance, rounds, seed=0)
        level, seats = best = max(tried, key=lambda place: merit(tried[place]))
        if first and least.are_met_by(tried[best]):
            break
        beside = (level, seats + 1), (level, seats - 1), (level + 1, seats), (level - 1, seats)
        untried = [
            p for p in beside if p in hopes.keys() - tried and hopes[p].work > tried[best].work
        ]
    return grid[best] if least.are_met_by(tried[best]) else None


def _grid(demand: Demand, budget_w: float) -> Iterator[tuple[Place, Powers]]:
    """Sprint powers by numbers of seats. The nominal power is what the rating then leaves."""
    levels_w, shares = demand.histogram
    servers, over = demand.servers, shares[levels_w > budget_w].cumsum()
    if servers < 2 or not over.any():
        return
    tops = np.searchsorted(over, (1 - np.array(_SPRINT_QUANTILES)) * over[-1])
    # A rack too small to pay for one sprint to the peak may still pay for a lower one.
    least_w = demand.idle_w + _LEAST_NOMINAL * (budget_w - demand.idle_w)
    most_w = math.floor(servers * budget_w - (servers - 1) * least_w)
    sprints_w = np.unique(np.ceil(levels_w[tops]).clip(max=most_w)).tolist()
    # Cooling keeps a server from sprinting in more than half of the rounds.
    counts = np.geomspace(max(servers / 200, 1), max(servers / 2, 1), _SEAT_COUNTS).round()
    for (level, sprint_w), (row, seats) in product(
        enumerate(sprints_w), enumerate(np.unique(counts).astype(int).tolist())
    ):
        nominal_w = _floored((servers * budget_w - seats * sprint_w) / (servers - seats))
        if nominal_w >= least_w and sprint_w >= _LEAST_SPRINT_OVER_NOMINAL * nominal_w:
            reserve_w = servers * (budget_w - nominal_w)
            safe_seats = min(int((reserve_w + 1e-6) / (sprint_w - nominal_w)), servers - 1)
            yield (level, row), Powers(nominal_w, sprint_w, safe_seats)


def _at_best(demand: Demand, powers: Powers, fill: float) -> Shares:
    """If this share of the seats always went to the highest readings."""
    levels_w, shares = demand.histogram
    rounds = max(demand.step_s // ROUND_S, 1)
    not_cooling = math.ceil(rounds / 2) / rounds
    taken = np.minimum(not_cooling * shares.cumsum(), fill * powers.seats / demand.servers)
    sprinting = np.diff(taken, prepend=0)
    unmet_w = work_w = 0.0
    for weights, cap_w in (sprinting, powers.sprint_w), (shares - sprinting, powers.nominal_w):
        unmet_w += weights @ (levels_w - cap_w).clip(0)
        work_w += weights @ demand.work_w(levels_w, cap_w)
    return Shares(1 - unmet_w / demand.above_idle_w, work_w / demand.above_idle_w)


def _rounds(demand: Demand, effort: int, fewest: int) -> int:
    """A short recording is played for a day, which chance and the rack's start no longer sway."""
    recorded = round(len(demand.watts) * demand.step_s / ROUND_S)
    affordable = max(effort // (demand.servers + _ROUND_OVERHEAD), fewest)
    return min(max(recorded, _DAY_ROUNDS), affordable)


def _floored(watts: float) -> float:
    return math.floor(watts * 100 + 1e-9) / 100
