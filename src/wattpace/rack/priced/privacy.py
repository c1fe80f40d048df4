"""How much noise an epoch's count of sprints needs, and what its releases cost in privacy.

Any number k of releases, each with Gaussian noise σ on a count that one tenant can move by Δ, is
exactly one Gaussian release with μ = Δ √k / σ (Dong, Roth and Su, "Gaussian Differential Privacy").
Its (ε, δ) curve is δ = Φ(μ/2 − ε/μ) − e^ε Φ(−μ/2 − ε/μ) (Balle and Wang, "Improving the Gaussian
Mechanism for Differential Privacy").
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from wattpace.errors import InputError

# A discrete Gaussian of variance σ² + 4 is a continuous one of variance σ², rounded at random to
# the integers, to within a factor of 1 ± 1e-33 on every probability (Peikert, "An Efficient and
# Parallel Gaussian Sampler for Lattices"). Rounding costs no privacy, so one scale serves both.
_ROUNDING_VARIANCE = 4.0


def sensitivity(rounds_per_epoch: int, servers_per_tenant: int = 1) -> int:
    """The most that one tenant can move an epoch's clipped count."""
    return servers_per_tenant * ((rounds_per_epoch + 1) // 2)


def clipped_count(sprints: ArrayLike, rounds_per_epoch: int) -> int:
    """The sum of the servers' sprints in an epoch, each held to what cooling would allow."""
    return int(np.clip(sprints, 0, sensitivity(rounds_per_epoch)).sum())


def noise_scale(epsilon: float, delta: float, releases: int, sensitivity: int) -> float:
    """The least deviation, in sprints, that keeps any `releases` counts (ε, δ)-private."""
    if not 0 < epsilon < math.inf:
        raise InputError(f"epsilon is {epsilon}; give a finite number above 0")
    if releases < 1:
        raise InputError(f"the privacy window is {releases} epochs; give at least 1")
    _check_delta(delta)
    per_unit = _least(lambda sigma: _delta(epsilon, 1 / sigma) <= delta)
    return math.hypot(per_unit * sensitivity * math.sqrt(releases), math.sqrt(_ROUNDING_VARIANCE))


def privacy_loss(releases: Iterable[tuple[int, float, int]], delta: float) -> float:
    """The total ε of groups of releases, each given as (how many, noise scale, sensitivity)."""
    _check_delta(delta)
    mu_squared = 0.0
    for count, scale, moved in releases:
        if count:
            variance = scale * scale - _ROUNDING_VARIANCE
            if variance <= 0:
                return math.inf
            mu_squared += count * moved**2 / variance
    mu = math.sqrt(mu_squared)
    if mu == 0 or _delta(0.0, mu) <= delta:
        return 0.0
    return _least(lambda epsilon: _delta(epsilon, mu) <= delta)


def _check_delta(delta: float) -> None:
    if not 1e-20 <= delta < 1:
        raise InputError(f"delta is {delta}; give a number from 1e-20 to below 1, such as 1e-5")


def _delta(epsilon: float, mu: float) -> float:
    near, far = epsilon / mu - mu / 2, epsilon / mu + mu / 2
    if far < 30:
        return _tail(near) - math.exp(epsilon) * _tail(far)
    # e^ε would overflow. A lower bound on the normal tail stands in, which overstates δ.
    density = math.exp(-near * near / 2) / math.sqrt(2 * math.pi)
    return _tail(near) - density / (far + 1 / far)


def _tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


def _least(suffices: Callable[[float], bool]) -> float:
    """The least positive number that suffices, rounded up."""
    low, high = 1e-100, 1e100
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high
