import numpy as np
import pytest

from tests.rack.helper import rack, run
from wattpace.rack import Chain, Queue, Scenario, Tenants, Trace, simulate
from wattpace.rack.meanfield import threshold_curve
from wattpace.rack.solvers import cooperative_thresholds, equilibrium_thresholds
from wattpace.rack.workloads import BUILT_IN

# The equilibrium's threshold, sprint fraction and utility, and the best common threshold's utility.
EXACT = {
    "M1": (0.1, 0.333, 0.1667, 0.1715),
    "M2": (0.1, 0.333, 0.2559, 0.2564),
    "M3": (0.1, 0.333, 0.0775, 0.0878),
    "M4": (0.5, 0.287, 0.2188, 0.2216),
    "M5": (0.3, 0.301, 0.1788, 0.1820),
    "M6": (0.3, 0.247, 0.1382, 0.1382),
    "M7": (0.6, 0.316, 0.2548, 0.2551),
    "M8": (0.5, 0.273, 0.2000, 0.2000),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_exact_table_is_solved_and_simulated(name):
    threshold, fraction, utility, best_utility = EXACT[name]
    scenario, curve = rack(name, emergencies="taxed"), threshold_curve(BUILT_IN[name])
    utilities = curve.gain - 0.1 * np.maximum(curve.sprint_fraction - 0.25, 0) / 0.5
    selfish = curve.thresholds == equilibrium_thresholds(scenario).thresholds
    shared = curve.thresholds == cooperative_thresholds(scenario).thresholds
    assert curve.thresholds[selfish] == [threshold]
    assert curve.sprint_fraction[selfish] == pytest.approx(fraction, abs=5e-4)
    assert utilities[selfish] == pytest.approx(utility, abs=5e-5)
    assert utilities[shared] == pytest.approx(best_utility, abs=5e-5)
    for policy, expected in (("dyprog", utility), ("cooperative", best_utility)):
        result = simulate(scenario.replace(policy=policy))
        assert result.utility.mean() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", EXACT)
def test_no_strategy_beats_the_equilibrium_threshold(name):
    """Relative value iteration, over every rule that sees the chain's state."""
    chain = BUILT_IN[name]
    active, cooling = np.zeros(10), np.zeros(10)
    for _ in range(3000):
        best = np.maximum(chain.gains + chain.transitions @ cooling, chain.transitions @ active)
        gain = best[0]
        active, cooling = best - gain, chain.transitions @ (active + cooling) / 2 - gain
    assert threshold_curve(chain).gain.max() == pytest.approx(gain, rel=1e-5)


@pytest.mark.parametrize("stay_cooling", [0, 0.7])
@pytest.mark.parametrize(
    "workload",
    [
        Trace(gains=np.random.default_rng(0).random(40) ** 3),
        Chain(gains=[0.9, 0.2, 0.5], transitions=[[0, 1, 0], [1, 0, 0], [0, 0, 1]]),
        BUILT_IN["Q1"],
        BUILT_IN["Q4"],
        Queue(arrival_rate=5000, service_rate=4900, sprint_service_rate=7000),
    ],
    ids=["trace", "reducible", "Q1", "Q4", "large queue"],
)
def test_the_curve_agrees_with_the_simulator(workload, stay_cooling):
    curve = threshold_curve(workload, stay_cooling)
    chosen = [0, len(curve.thresholds) // 2, -2]
    tenants = [
        Tenants(workload=workload, servers=3000, stay_cooling=stay_cooling, threshold=threshold)
        for threshold in curve.thresholds[chosen]
    ]
    result = simulate(Scenario(tenants=tenants, policy="greedy", emergencies="taxed", epochs=12))
    assert result.tenant_gain[2:].mean(axis=0) == pytest.approx(curve.gain[chosen], rel=0.06)
    fractions = result.tenant_sprint_fraction[2:].mean(axis=0)
    assert fractions == pytest.approx(curve.sprint_fraction[chosen], rel=0.06)


@pytest.mark.parametrize(
    ("name", "selfish", "shared"), [("M2", 0.092, 0.215), ("M7", 0.112, 0.224)]
)
def test_with_trips_a_randomised_threshold_doubles_the_gain(name, selfish, shared):
    assert run(name, policy="dyprog", epochs=600).gain.mean() == pytest.approx(selfish, rel=0.1)
    assert run(name, policy="cooperative").gain.mean() == pytest.approx(shared, rel=0.04)


def test_cooperation_gives_sprints_to_the_kind_that_gains_most():
    faint = BUILT_IN["M8"].replace(gains=BUILT_IN["M8"].gains / 100)
    scenario = Scenario(
        tenants=[Tenants(workload="M7"), Tenants(workload=faint)], emergencies="taxed"
    )
    selfish = equilibrium_thresholds(scenario).thresholds
    shared = cooperative_thresholds(scenario).thresholds
    assert shared[0] == selfish[0] and shared[1] > selfish[1]
