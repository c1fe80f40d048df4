import math

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent
from dp_accounting.rdp import RdpAccountant

from tests.rack.helper import rack
from wattpace.errors import InputError
from wattpace.rack import Breaker
from wattpace.rack.coordinator import PacsCoordinator, thesis_sigma
from wattpace.rack.policy import Metered


def metered(sprints, open_rounds=60):
    return Metered(np.array(sprints, np.int32), 60, open_rounds, 0.0, Breaker(), Breaker())


def coordinator(servers, sigma):
    return PacsCoordinator(rack(servers=servers), sigma, np.random.default_rng(0))


def test_sigma_is_the_least_of_equation_3_4():
    assert thesis_sigma(rack()) == pytest.approx(0.0537, abs=5e-5)
    by_alpha = [thesis_sigma(rack(privacy={"alpha": alpha})) for alpha in np.arange(13, 60, 0.1)]
    assert min(by_alpha) == pytest.approx(thesis_sigma(rack()), rel=1e-5)


@pytest.mark.parametrize(("epsilon", "window", "owned"), [(1, 120, 1), (0.2, 500, 1), (5, 10, 8)])
def test_an_independent_accountant_confirms_the_budget(epsilon, window, owned):
    privacy = {"epsilon": epsilon, "window_epochs": window, "servers_per_tenant": owned}
    multiplier = thesis_sigma(rack(privacy=privacy)) / (owned / 1000)
    spent = RdpAccountant().compose(GaussianDpEvent(multiplier), window).get_epsilon(1e-5)
    assert 0.7 * epsilon < spent <= epsilon


@pytest.mark.parametrize(
    ("privacy", "message"), [({"alpha": 10}, "alpha above 12.51"), ({"epsilon": 1e-300}, "larger")]
)
def test_a_budget_that_cannot_be_met_is_named(privacy, message):
    with pytest.raises(InputError, match=message):
        thesis_sigma(rack(privacy=privacy))


def test_an_epochs_taxes_are_charged_in_every_round_of_the_next():
    exact = coordinator(2, sigma=0)
    assert exact.settle(metered([30, 30])).charges.tolist() == [0, 0]
    assert exact.settle(metered([60, 40])).charges == pytest.approx(60 * 0.1 * 0.5)
    assert exact.settle(metered([0, 0])).charges == pytest.approx(60 * np.array([6.1, 4.1]))


def test_taxes_follow_from_the_noised_fraction_and_own_sprints_alone():
    noised = coordinator(2, sigma=0.4)
    for _ in range(200):
        published = noised.settle(metered([20, 5])).published_fraction
        group = 0.1 * np.clip((published - 0.25) / 0.5, 0, 1)
        assert noised.tax_per_round == pytest.approx(
            group + (published >= 0.75) * np.array([2, 0.5])
        )


def test_a_short_epoch_gets_the_same_noise_on_its_count():
    noised = coordinator(2, sigma=0.1)
    published = [noised.settle(metered([3, 3], 15)).published_fraction for _ in range(4000)]
    assert np.mean(published) == pytest.approx(0.2, abs=0.02)
    assert np.std(published) == pytest.approx(0.1 * 60 / 15, rel=0.05)
    assert math.isnan(noised.settle(metered([0, 0], 0)).published_fraction)
