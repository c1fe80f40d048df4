"""Where the sprint fraction should be, and the price that takes it there."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

# What a turn's uptake comes to when every server wants it, since some are still cooling.
_FULL_UPTAKE = 0.88

_AIMED_SHARE_OF_TOLERANCE = 0.3  # the rest is for the search, for changes and for bad luck
_NOISE_LEFT = 0.3  # the share of an epoch's noise that the tracker passes on to the fraction
_LEAST_WANDER = 0.002
_GAIN_ELASTICITY = 0.8  # the last sprint's gain over the mean sprint's

_LOG_PRICES = np.linspace(-24, 24, 2401)  # around the guess
_WIDTHS = np.array([[0.025], [0.07], [0.2], [0.5]])
_CURVE_ERROR = 0.08  # real demand is not a logistic curve
_MOST_PROBES = 30
_END = 1.2
_UP = 0.5
_PRIOR = 1.0

_LINEAR_BELOW = 0.25  # of the searched price; so the price can reach 0, and leave it quickly
_FIRST_STEP, _LEAST_STEP, _LARGEST_STEP = 6.0, 0.1, 20.0
_STEP_RATE, _STEP_DECAY, _STEP_CHANGE = 0.27, 0.02, 0.7
_SMOOTHING = 0.3
_LEAST_NOISE, _USUAL_NOISE = 0.005, 0.02
_LARGEST_SHORTFALL = 0.06
_LARGEST_FALL, _LARGEST_RISE = 0.3, 0.7


@lru_cache(maxsize=16)
def best_fraction(
    servers: int, n_min: float, n_max: float, noise: float, tolerance: float, recovery_rounds: float
) -> float:
    """The fraction past which emergencies cost more than sprints bring, or than is tolerated."""
    safe, band = n_min / servers, max(n_max - n_min, 1) / servers
    wander = math.hypot(_NOISE_LEFT * noise, _LEAST_WANDER)
    low, high = 0.0, min(safe, 1.0)
    for _ in range(24):
        fraction = (low + high) / 2
        spread = math.sqrt(fraction * (1 - fraction) / servers + wander**2)
        z = (safe - fraction) / spread
        overload = math.erfc(z / math.sqrt(2)) / 2
        risk = spread * (math.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * overload) / band
        pays = overload / band * recovery_rounds * fraction < _GAIN_ELASTICITY
        if pays and risk <= _AIMED_SHARE_OF_TOLERANCE * tolerance:
            low = fraction
        else:
            high = fraction
    return low


class Demand(NamedTuple):
    """What a search believes. `doubt` and `width` are in natural logarithms of the price."""

    price: float
    doubt: float
    width: float  # over which demand falls: small when all gains are alike
    found: bool


@dataclass
class Search:
    """A noisy bisection for the scale of the gains, made while turns keep the rack safe."""

    guess: float
    # Each is a price, the share of turns taken at it, and that share's noise.
    probes: list[tuple[float, float, float]] = field(default_factory=list)

    def demand(self, fraction: float) -> Demand:
        """Weigh logistic demand curves by the probes, for the price that would give `fraction`."""
        wanted = min(2.1 * fraction, 0.6)  # in an open rack, cooling holds back about half
        log_belief = np.tile(-2 * np.log1p((_LOG_PRICES / _PRIOR) ** 2 / 3), (len(_WIDTHS), 1))
        for price, uptake, noise in self.probes:
            above = np.minimum((math.log(price / self.guess) - _LOG_PRICES) / _WIDTHS, 50)
            expected = _FULL_UPTAKE / (1 + np.exp(above) * (_FULL_UPTAKE - wanted) / wanted)
            log_belief -= (uptake - expected) ** 2 / (2 * (noise**2 + _CURVE_ERROR**2))
        belief = np.exp(log_belief - log_belief.max())
        belief /= belief.sum()
        low, middle, high = np.interp([0.16, 0.5, 0.84], belief.sum(0).cumsum(), _LOG_PRICES)
        doubt, width = float(high - low) / 2, math.exp(belief.sum(1) @ np.log(_WIDTHS[:, 0]))
        found = doubt <= _END * width or len(self.probes) >= _MOST_PROBES
        return Demand(self.guess * math.exp(middle), doubt, width, found)


@dataclass
class Tracker:
    """Moves the price against the fraction's error, in steps that grow while the errors agree."""

    scale: float
    level: float
    step: float
    mean_error: float = 0.0

    @classmethod
    def starting_from(cls, demand: Demand) -> "Tracker":
        level = math.log1p(math.exp(demand.doubt * _UP) / _LINEAR_BELOW)  # on the safe side
        return cls(demand.price, level, _FIRST_STEP * demand.width)

    @property
    def price(self) -> float:
        return self.scale * _LINEAR_BELOW * math.expm1(self.level)

    def observe(self, error: float, noise: float) -> None:
        """Take one epoch's noised fraction less its target."""
        # An idle rack is far below the target, and says nothing of how far the price must fall.
        error = max(error, -_LARGEST_SHORTFALL - noise)
        variance = noise**2 + _LEAST_NOISE**2
        if self.level > 0 or error > 0:
            agreement = _STEP_RATE * error * self.mean_error / variance - _STEP_DECAY
            self.step *= math.exp(_clip(agreement, -_STEP_CHANGE, _STEP_CHANGE))
            self.step = _clip(self.step, _LEAST_STEP, _LARGEST_STEP)
        self.mean_error += _SMOOTHING * (error - self.mean_error)
        move = self.step * error / math.sqrt(1 + variance / _USUAL_NOISE**2)
        self.level = _clip(self.level + _clip(move, -_LARGEST_FALL, _LARGEST_RISE), 0.0, 100.0)


def _clip(value: float, lowest: float, highest: float) -> float:
    return min(max(value, lowest), highest)
