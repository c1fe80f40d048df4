"""Small systems with known answers, and a loop that tunes them."""

import itertools
from typing import NamedTuple

import numpy as np

SERVER = {
    "cpu_ghz": [1.0, 1.5, 2.0, 2.5, 3.0, 3.5],
    "sockets": [1, 2],
    "cores": [1, 2, 4, 6, 8],
}


def server(cpu_ghz, sockets, cores):
    """Work and watts."""
    return cpu_ghz * (sockets * cores) ** 0.8, 25 + sockets * (8 + cores * (1 + 0.3 * cpu_ghz**2.5))


def best(knobs, system, cap):
    outcomes = (system(*values) for values in itertools.product(*knobs.values()))
    return max(objective for objective, safety in outcomes if safety < cap)


class History(NamedTuple):
    settings: list
    objectives: np.ndarray
    safeties: np.ndarray

    def moves(self, last):
        return sum(a != b for a, b in itertools.pairwise(self.settings[-last:]))


def drive(tuner, system, readings, noise=0.01, seed=0, delay=0):
    rng = np.random.default_rng(seed)
    settings, outcomes = [], []
    for reading in range(readings):
        settings.append(tuner.ask())
        outcomes.append(system(*settings[-1].values()))
        objective, safety = outcomes[-1][0], outcomes[max(reading - delay, 0)][1]
        tuner.tell(objective * rng.lognormal(0, 2 * noise), safety * rng.lognormal(0, noise))
    return History(settings, *np.array(outcomes).T)
