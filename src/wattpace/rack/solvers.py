"""Thresholds chosen with full knowledge of the workloads as they are at the start of the run."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattpace.rack.baselines import Greedy
from wattpace.rack.game import new_game, trip_chance
from wattpace.rack.meanfield import Curve, threshold_curve
from wattpace.rack.result import Array
from wattpace.rack.scenario import Scenario

_SEARCH_SERVERS = 4000  # more would cost time and barely move the best threshold
_SEARCH_STEPS = 8_000_000  # for each candidate
_SEARCH_ROUNDS = 50_000
_SEARCH_POINTS = 8
_SEARCH_PASSES = 3


class Thresholds(NamedTuple):
    """Each kind sprints above its threshold, and at it with its chance in `ties`."""

    thresholds: list[float]
    ties: list[float]


def equilibrium_thresholds(scenario: Scenario) -> Thresholds:
    """The threshold that is best for each tenant alone.

    One server moves neither the tax nor the chance of a trip, so this is its best response to
    whatever the others do: the mean-field equilibrium.
    """
    best = [float(curve.thresholds[_selfish(curve)]) for curve in _curves(scenario)]
    return Thresholds(best, [1.0] * len(best))


def cooperative_thresholds(scenario: Scenario) -> Thresholds:
    """The thresholds that are best for the rack.

    Where emergencies are taxed, the utility is exact. Where they trip, the gain is simulated on
    draws other than the run's, and a tie may be broken at random.
    """
    ladder = _Ladder(scenario)
    if scenario.emergencies == "taxed":
        breaker, fraction = scenario.breaker, ladder.sprint_fraction
        chance = trip_chance(fraction, breaker.safe_fraction, breaker.trip_fraction)
        own_sprints = scenario.rounds_per_epoch * fraction * (fraction >= breaker.trip_fraction)
        tax = scenario.taxes.group * chance + scenario.taxes.individual * own_sprints
        return ladder.at(int(np.argmax(ladder.gain - tax)))
    selfish_rung = int(np.argmax(ladder.gain))
    best = _search(
        lambda fraction: _simulated_gain(scenario, ladder.with_fraction(fraction)),
        highest=ladder.sprint_fraction[selfish_rung],
    )
    return ladder.with_fraction(best)


class DyProg(Greedy):
    """Every tenant follows the equilibrium."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        super().__init__(scenario, rng)
        self.set_thresholds(*equilibrium_thresholds(scenario))


class Cooperative(Greedy):
    """Every tenant is made to follow the rack's best thresholds."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        super().__init__(scenario, rng)
        self.set_thresholds(*cooperative_thresholds(scenario))


def _curves(scenario: Scenario) -> list[Curve]:
    return [threshold_curve(kind.workload, kind.stay_cooling) for kind in scenario.tenants]


def _selfish(curve: Curve) -> int:
    """The best threshold's index. Of equals it is the highest: no sprint is spent for nothing."""
    near = curve.gain >= curve.gain.max() - 1e-7 * abs(curve.gain.max())
    return int(np.flatnonzero(near)[-1])


class _Ladder:
    """From everyone greedy to nobody sprinting: each rung raises one kind's threshold one step.

    The step taken is the one that gives up least gain for each sprint that it saves, so with
    one kind of tenant the rungs are simply all its thresholds.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._curves = _curves(scenario)
        prices, kinds, gains, fractions = [], [], [], []
        greedy = np.zeros(2)
        for index, (kind, curve) in enumerate(zip(scenario.tenants, self._curves, strict=True)):
            share = kind.servers / scenario.servers
            first = 0
            if kind.threshold is not None:  # these servers take no part in the search
                first = int(np.searchsorted(curve.thresholds, kind.threshold))
            steps = slice(first, None if kind.threshold is None else first + 1)
            greedy += share * curve.gain[first], share * curve.sprint_fraction[first]
            gains.append(share * np.diff(curve.gain[steps]))
            fractions.append(share * np.diff(curve.sprint_fraction[steps]))
            prices.append(_rising_prices(gains[-1], fractions[-1]))
            kinds.append(np.full(len(gains[-1]), index))
        order = np.argsort(np.concatenate(prices), kind="stable")
        self._kinds = np.concatenate(kinds)[order]
        self.gain, self.sprint_fraction = (
            np.cumsum(np.append(start, np.concatenate(changes)[order]))
            for start, changes in zip(greedy, (gains, fractions), strict=True)
        )

    def at(self, rung: float) -> Thresholds:
        """The thresholds at a rung. Between two rungs, one kind breaks its ties at random."""
        whole = int(rung)
        steps = np.bincount(self._kinds[:whole], minlength=len(self._curves))
        ties = [1.0] * len(steps)
        if rung > whole:
            ties[self._kinds[whole]] = 1 - (rung - whole)
        pairs = zip(self._curves, steps, strict=True)
        return Thresholds([float(curve.thresholds[step]) for curve, step in pairs], ties)

    def with_fraction(self, sprint_fraction: float) -> Thresholds:
        """The thresholds at which about this fraction of servers would sprint without trips."""
        falling = np.minimum.accumulate(self.sprint_fraction)
        return self.at(float(np.interp(-sprint_fraction, -falling, np.arange(len(falling)))))


def _rising_prices(gain_changes: Array, fraction_changes: Array) -> Array:
    """Each step's gain lost for a sprint saved, pooled with its neighbours until it never falls."""
    pools: list[tuple[float, float, int]] = []
    for lost, saved in zip(-gain_changes, np.maximum(-fraction_changes, 1e-15), strict=True):
        steps = 1
        while pools and pools[-1][0] * saved >= lost * pools[-1][1]:
            last = pools.pop()
            lost, saved, steps = lost + last[0], saved + last[1], steps + last[2]
        pools.append((lost, saved, steps))
    return np.repeat([lost / saved for lost, saved, _ in pools], [pool[2] for pool in pools])


def _search(value: Callable[[float], float], highest: float) -> float:
    """The best point from 0 to `highest`, on grids that narrow around the best so far."""
    low, high = 0.0, highest
    for _ in range(_SEARCH_PASSES):
        points, spacing = np.linspace(low, high, _SEARCH_POINTS, retstep=True)
        best = float(max(points, key=value))
        low, high = max(0.0, best - spacing), min(highest, best + spacing)
    return best


def _simulated_gain(scenario: Scenario, thresholds: Thresholds) -> float:
    shrink = min(1, _SEARCH_SERVERS / scenario.servers)
    tenants = [
        kind.replace(servers=max(1, round(kind.servers * shrink))) for kind in scenario.tenants
    ]
    trial = scenario.replace(tenants=tenants, changes=(), privacy={})
    rng = np.random.default_rng([scenario.seed, 1])
    policy, game = Greedy(trial, rng), new_game(trial, rng)
    policy.set_thresholds(*thresholds)
    policy.play(game, min(_SEARCH_ROUNDS, _SEARCH_STEPS // trial.servers))
    return float(game.totals.sum())
