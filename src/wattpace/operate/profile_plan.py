"""Which settings a profile runs, in which order, and how long the rest will take."""

from collections.abc import Mapping, Sequence

import numpy as np

from wattpace.files.recording import Key
from wattpace.tuner.space import Floats, Space

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23)
_DRAWS_PER_SETTING = 4
_SLOWDOWNS = {"cpu_quota": 1.0, "cores": 0.7, "sockets": 0.7, "cpu_ghz": 0.7, "gpu_mhz": 0.7}
_TRUST_IN_SLOWDOWNS = 0.3


def profile_order(knobs: Mapping[str, Sequence[float]]) -> list[Key]:
    """Every setting, the fastest first, such that any first few are spread over each knob."""
    space = Space(knobs)
    # A Kronecker sequence: steps of irrational length never cluster.
    steps = np.sqrt(_PRIMES[: len(knobs)])
    points = np.outer(np.arange(_DRAWS_PER_SETTING * len(space)), steps) % 1
    levels = np.array(space.shape) - 1 - (points * space.shape).astype(int)
    order = dict.fromkeys([*space.find(levels).tolist(), *range(len(space))])
    return [tuple(space.setting(index).values()) for index in order]


def seconds_left(knobs: Sequence[str], done_s: Mapping[Key, float], left: Sequence[Key]) -> float:
    """Fit time as a power of each knob, from the guess that it falls as CPUs and clocks rise."""

    def logs(keys: Sequence[Key]) -> Floats:
        values = np.array(keys, dtype=float).reshape(-1, len(knobs))
        return np.asarray(np.log(values + np.equal(knobs, "smt")))  # smt counts from 0

    seen, log_times = logs(list(done_s)), np.log(list(done_s.values()))
    centred, guess = seen - seen.mean(axis=0), -np.array([_SLOWDOWNS.get(k, 0.1) for k in knobs])
    powers = guess + np.linalg.solve(
        centred.T @ centred + _TRUST_IN_SLOWDOWNS * np.eye(len(knobs)),
        centred.T @ (log_times - centred @ guess),
    )
    return float(np.exp(log_times.mean() + (logs(left) - seen.mean(axis=0)) @ powers).sum())
