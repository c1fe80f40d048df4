import math

import numpy as np
import pytest
from scipy.special import betaincinv, logsumexp

from wattpace.errors import InputError
from wattpace.rack import Breaker, Privacy, Scenario, Tenants
from wattpace.rack.policy import Metered
from wattpace.rack.priced.policy import Priced
from wattpace.rack.priced.privacy import clipped_count, noise_scale, privacy_loss, sensitivity


@pytest.fixture(scope="module")
def distributions():
    return pytest.importorskip("dp_accounting.pld.privacy_loss_distribution")


def test_sigma_at_the_thesis_size():
    assert noise_scale(1, 1e-5, 120, sensitivity(60)) / 60_000 == pytest.approx(0.0204, abs=5e-5)


@pytest.mark.parametrize(
    ("epsilon", "delta", "releases", "moved"),
    [(1, 1e-5, 120, 30), (0.2, 1e-8, 10, 90), (8, 0.01, 300, 5)],
)
@pytest.mark.parametrize("noise", ["gaussian", "discrete_gaussian"])
def test_an_independent_accountant_finds_the_budget_kept_and_used(
    distributions, noise, epsilon, delta, releases, moved
):
    scale = noise_scale(epsilon, delta, releases, moved)
    one = getattr(distributions, f"from_{noise}_mechanism")(
        scale, sensitivity=moved, use_connect_dots=True
    )
    spent = one.self_compose(releases).get_epsilon_for_delta(delta)
    assert 0.99 * epsilon <= spent <= 1.001 * epsilon


def test_releases_of_different_scales_add_up_as_the_accountant_says(distributions):
    first = distributions.from_gaussian_mechanism(1226, sensitivity=30).self_compose(500)
    second = distributions.from_gaussian_mechanism(400, sensitivity=60).self_compose(7)
    expected = first.compose(second).get_epsilon_for_delta(1e-5)
    assert privacy_loss([(500, 1226, 30), (7, 400, 60)], 1e-5) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("epsilon", [0.5, 3, 10, 30])
def test_a_narrow_discrete_gaussian_keeps_the_budget(epsilon):
    scale, counts = noise_scale(epsilon, 1e-5, 1, 1), np.arange(-500, 501)
    logs = -(counts**2) / (2 * scale**2)
    chances = np.exp(logs - logsumexp(logs))
    assert np.maximum(chances[1:] - math.exp(epsilon) * chances[:-1], 0).sum() <= 1e-5


@pytest.mark.parametrize("epsilon", [1e-3, 1, 50, 1e4])
@pytest.mark.parametrize("delta", [1e-15, 1e-5])
def test_the_loss_of_a_whole_window_is_its_budget(epsilon, delta):
    scale = noise_scale(epsilon, delta, 120, 30)
    assert privacy_loss([(120, scale, 30)], delta) == pytest.approx(epsilon, rel=1e-6)
    assert privacy_loss([(121, scale, 30)], delta) > epsilon
    assert privacy_loss([(0, scale, 30)], delta) == 0


def test_a_server_that_never_cools_counts_for_no_more_than_the_sensitivity():
    assert clipped_count([61, 5, -3], 61) - clipped_count([0, 5, 0], 61) == sensitivity(61) == 31


@pytest.mark.parametrize(
    ("budget", "named"),
    [((0, 1e-5, 9), "epsilon"), ((math.nan, 1e-5, 9), "epsilon"), ((1, 0, 9), "delta")],
)
def test_a_budget_that_cannot_be_met_is_named(budget, named):
    with pytest.raises(InputError, match=named):
        noise_scale(*budget, 30)


def audited_epsilon(policy_class, open_rounds):
    """A lower bound on the loss, from telling a two-server tenant's extremes apart."""
    privacy = Privacy(epsilon=2, window_epochs=2, servers_per_tenant=2)
    scenario = Scenario(tenants=[Tenants(workload="M1", servers=8)], privacy=privacy)
    policy, trials, sums = policy_class(scenario, np.random.default_rng(0)), 2000, []
    for own in (0, 60):
        sprints = np.array([own, own, *[9] * 6], np.int32)
        metered = Metered(sprints, 60, open_rounds, 0, *[Breaker()] * 2)
        seen = [policy.settle(metered).published_fraction for _ in range(2 * trials)]
        sums.append(np.reshape(seen, (trials, 2)).sum(axis=1))
    cut = sums[0].mean() + 2 * sums[0].std()
    false, true = ((values > cut).sum() for values in sums)
    least_true = betaincinv(true, trials - true + 1, 0.01)
    most_false = betaincinv(false + 1, trials - false, 0.99)
    return math.log((least_true - 1e-5) / most_false)


@pytest.mark.parametrize("open_rounds", [60, 5])
def test_an_audit_on_neighbouring_racks_finds_no_more_than_epsilon(open_rounds):
    assert 0.3 < audited_epsilon(Priced, open_rounds) <= 2


def test_the_audit_catches_too_little_noise():
    class Leaky(Priced):
        def draw_noise(self):
            return super().draw_noise() / 4

    assert audited_epsilon(Leaky, 60) > 2
