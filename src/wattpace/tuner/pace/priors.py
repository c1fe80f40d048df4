"""What is believed about a machine before its first reading."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wattpace.tuner.pace.features import Axis, Belief, Features
from wattpace.tuner.space import Floats

HARDWARE_KNOBS = ("cpu_ghz", "uncore_ghz", "smt", "sockets", "cores", "cpu_quota")
_DRAWS = 400
_SETTINGS_FITTED = 600
_HARDWARE_DOUBT = 0.25  # of an unknown knob's, for what the textbook formulas leave out


class _Elasticity(NamedTuple):
    """At a knob's safest and boldest values, and the deviation about that."""

    first: float
    last: float
    deviation: float


# Cost grows ever faster along a knob, and benefit ever more slowly.
_SAFETY = _Elasticity(0.3, 0.8, 0.45)
_OBJECTIVE = _Elasticity(0.6, 0.2, 0.4)
_LOG_FULL_LOAD_OVER_IDLE = (0.4, 1.5)


@dataclass(frozen=True)
class Priors:
    """Beliefs about the logs of both metrics, and draws of weights, one row a machine."""

    safety: Belief
    objective: Belief
    safety_draws: Floats
    full_load_over_idle_draws: Floats


def priors(features: Features) -> Priors:
    """Textbook physics for the hardware knobs, and vague beliefs for any others."""
    space, rng = features.space, np.random.default_rng(0)
    hardware = [axis for axis in features.axes if axis.name in HARDWARE_KNOBS]
    # Hardware knobs listed from high to low are safest when fast, so the metric is not power.
    if not all(_counts_up(space.numbers[axis.knob], axis) for axis in hardware):
        hardware = []
    known = {axis.name for axis in hardware}
    safety, objective = _vague(features, known, _SAFETY), _vague(features, known, _OBJECTIVE)
    safety_draws = rng.multivariate_normal(safety.mean, safety.covariance, _DRAWS, method="eigh")
    if not hardware:
        over_idle = np.zeros_like(safety_draws)
        over_idle[:, -1] = rng.uniform(*_LOG_FULL_LOAD_OVER_IDLE, _DRAWS)
        return Priors(safety, objective, safety_draws, over_idle)

    settings = rng.choice(len(space), min(len(space), _SETTINGS_FITTED), replace=False)
    values = {a.name: space.numbers[a.knob][space.levels[settings, a.knob]] for a in hardware}
    design = features.of(settings)
    fit = np.linalg.solve(design.T @ design + 1e-4 * np.eye(features.size), design.T).T
    watts, idle_watts, speeds = (np.log(draws) @ fit for draws in _imagine_servers(values, rng))
    return Priors(
        Belief(safety.mean + watts.mean(axis=0), safety.covariance + np.cov(watts.T)),
        Belief(objective.mean + speeds.mean(axis=0), objective.covariance + np.cov(speeds.T)),
        safety_draws + watts,
        watts - idle_watts,
    )


def _counts_up(numbers: Floats, axis: Axis) -> bool:
    return bool((np.diff(numbers) > 0).all() and (numbers[0] > 0 or axis.name == "smt"))


def _vague(features: Features, known: set[str], elasticity: _Elasticity) -> Belief:
    # The more knobs there are and the wider one's range, the less each step of it tends to do.
    share = min(1.5, (4 / max(len(features.axes), 1)) ** 0.5)
    mean, covariance = np.zeros(features.size), np.zeros((features.size, features.size))
    column = 0
    doubts = []
    for axis in features.axes:
        middles = (axis.knots[1:] + axis.knots[:-1]) / 2 / axis.span
        block = slice(column, column := column + len(middles))
        strength = share * min(1, axis.span**-0.5)
        doubts.append(strength * (_HARDWARE_DOUBT if axis.name in known else 1))
        if axis.name not in known:
            mean[block] = strength * np.interp(middles, [0, 1], [elasticity.first, elasticity.last])
        nearness = np.exp(-np.abs(middles[:, None] - middles) / 0.7)
        covariance[block, block] = (doubts[-1] * elasticity.deviation) ** 2 * nearness
    for entry, (one, other) in enumerate(features.pairs, start=column):
        covariance[entry, entry] = (0.15 * doubts[one] * doubts[other]) ** 2
    return Belief(mean, covariance)


def _imagine_servers(
    values: dict[str, Floats], rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Peak watts, idle watts and speed, each (servers, settings), from wide ranges of constants."""
    settings = len(next(iter(values.values())))

    def between(low: float, high: float) -> Floats:
        return rng.uniform(low, high, (_DRAWS, 1))

    def ratio_between(low: float, high: float) -> Floats:
        return np.exp(between(np.log(low), np.log(high)))

    def relative(name: str) -> Floats:
        return values[name] / values[name].max() if name in values else np.ones(settings)

    clock, uncore, quota = relative("cpu_ghz"), relative("uncore_ghz"), relative("cpu_quota")
    sockets, cores = (values.get(name, np.ones(settings)) for name in ("sockets", "cores"))
    smt = values.get("smt", np.zeros(settings))

    # Amdahl's law, with a share of the time spent waiting for memory and a toll between sockets.
    serial, memory = 0.7 * between(0, 1) ** 3, between(0, 0.9) ** 2
    threads = sockets * cores * (1 + between(0, 0.4) * smt)
    slowness = (1 - memory) / clock + memory / uncore ** between(0.3, 1)
    speeds = quota / (serial + (1 - serial) / threads) / slowness / sockets ** between(0, 0.4)

    # In units of one socket's idle power: the uncore, and busy cores that draw f·V². A job's
    # heaviest phase is more parallel than the job as a whole.
    uncore_power = ratio_between(0.4, 3) * uncore ** between(1, 2.5) * quota ** between(0, 1)
    busy_threads = 1 / (serial / 2 + (1 - serial / 2) / threads)
    busy_share = np.minimum(busy_threads, sockets * cores * (1 + 0.15 * smt)) / cores.max()
    core_power = ratio_between(2, 10) * clock ** between(1.5, 3)
    # The meter may also cover fans, disks and neighbours.
    idle = 5 * between(0, 1) ** 8 + sockets
    return idle + sockets * uncore_power + quota * busy_share * core_power, idle, speeds
