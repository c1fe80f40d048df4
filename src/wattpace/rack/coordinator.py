"""PACS's coordinator: Algorithm 1 of the thesis, with the noise of its equation 3.4."""

import math

import numpy as np
from numpy.typing import NDArray

from wattpace.errors import InputError
from wattpace.rack.game import trip_chance
from wattpace.rack.policy import Metered, Settlement
from wattpace.rack.scenario import Scenario

_LARGEST_SIGMA = 1e6


def thesis_sigma(scenario: Scenario) -> float:
    """The noise on a full epoch's fraction that makes any K epochs (epsilon, delta)-private.

    sigma^2 = K alpha (C / N)^2 / (2 (epsilon - ln(1 / delta) / (alpha - 1))), for N servers and
    tenants with up to C of them. Unless the scenario gives alpha, it is the one with least noise.
    """
    epsilon, alpha = scenario.privacy.epsilon, scenario.privacy.alpha
    log_odds = -math.log(scenario.privacy.delta)
    if alpha is None:
        multiplier = (math.sqrt(log_odds) + math.sqrt(log_odds + epsilon)) / epsilon
    elif (renyi_epsilon := epsilon - log_odds / (alpha - 1)) > 0:
        multiplier = math.sqrt(alpha / renyi_epsilon)
    else:
        raise InputError(
            f"privacy: no noise meets epsilon {epsilon:g} and delta {scenario.privacy.delta:g} at "
            f"alpha {alpha:g}: give an alpha above {1 + log_odds / epsilon:.4g}, or leave it out"
        )
    sensitivity = scenario.privacy.servers_per_tenant / scenario.servers
    sigma = sensitivity * math.sqrt(scenario.window_epochs / 2) * multiplier
    if sigma > _LARGEST_SIGMA:
        raise InputError(
            f"privacy: epsilon {epsilon:g} needs noise of {sigma:.3g} on a fraction between "
            "0 and 1: give a larger epsilon"
        )
    return sigma


class PacsCoordinator:
    """Publishes the noised fraction, and computes both taxes from that alone."""

    def __init__(self, scenario: Scenario, sigma: float, rng: np.random.Generator) -> None:
        self._taxes = scenario.taxes
        self._sigma = sigma
        self._rng = rng
        self.tax_per_round: NDArray[np.float64] = np.zeros(scenario.servers)

    def settle(self, metered: Metered) -> Settlement:
        """Bill the last epoch's tax for each round of this one, and set the next."""
        charges = self.tax_per_round * metered.rounds
        published, breaker = self._publish(metered), metered.breaker
        if math.isnan(published):
            self.tax_per_round[:] = 0
        else:
            chance = trip_chance(published, breaker.safe_fraction, breaker.trip_fraction)
            self.tax_per_round[:] = self._taxes.group * chance
        if published >= breaker.trip_fraction:
            self.tax_per_round += self._taxes.individual * metered.sprints
        return Settlement(charges, published)

    def _publish(self, metered: Metered) -> float:
        if metered.open_rounds == 0:
            return math.nan
        # The noise goes on the count, so an epoch cut short by recovery is no less private.
        servers = len(metered.sprints)
        noise = self._rng.normal(0, self._sigma * servers * metered.rounds)
        return (int(metered.sprints.sum()) + noise) / (servers * metered.open_rounds)
