import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rack.helper import rack, run
from wattpace.errors import InputError
from wattpace.rack import Breaker, Chain, Change, Queue, Scenario, Tenants, Trace, simulate
from wattpace.rack.game import new_game, play_round
from wattpace.rack.workloads import BUILT_IN


def test_nobody_sprints_while_cooling_or_in_recovery():
    game = new_game(rack(servers=200), np.random.default_rng(0))
    game.wants[:] = True
    assert not game.active.any()
    recovery_rounds = 0
    for _ in range(3000):
        recovering, active = game.rack[0]["recovering"], game.active.copy()
        offered = game.signal.copy()
        play_round(game)
        assert (game.sprinted == active).all()
        assert (game.reward == offered * active).all()  # a tripping round's sprints complete
        assert not (game.active & game.sprinted).any()
        if recovering:
            recovery_rounds += 1
            assert not active.any() and not game.active.any()
    assert game.rack[0]["open_rounds"] == 3000 - recovery_rounds
    assert recovery_rounds / game.rack[0]["emergencies"] == pytest.approx(1 / 0.12, rel=0.2)


def test_a_chain_moves_by_its_rows():
    transitions = np.array([[0.7, 0.0, 0.3], [0.05, 0.9, 0.05], [0.0, 1.0, 0.0]])
    chain = Chain(gains=[0, 1, 2], transitions=transitions)
    game = new_game(rack(chain, 300_000), np.random.default_rng(0))
    before = game.state.copy()
    play_round(game)
    counts = np.bincount(3 * before + game.state, minlength=9).reshape(3, 3)
    assert counts / counts.sum(axis=1, keepdims=True) == pytest.approx(transitions, abs=0.005)
    assert not counts[transitions == 0].any()
    assert (game.signal == game.state).all()


def test_a_trace_is_followed_in_order_and_wraps():
    game = new_game(rack(Trace(gains=[1, 2, 4, 8]), 50), np.random.default_rng(0))
    before = game.signal.copy()
    play_round(game)
    assert set(before) == {0.125, 0.25, 0.5, 1}
    assert (game.signal == np.where(before == 1, 0.125, 2 * before)).all()


def test_a_queue_matches_plain_poisson_draws():
    rng, servers = np.random.default_rng(0), 4000
    length, active, total = np.zeros(servers), np.zeros(servers, bool), 0
    for _ in range(600):
        served = rng.poisson(np.where(active, 75, 25))
        length = np.maximum(length + rng.poisson(27, servers) - served, 0)
        active = ~active & (rng.random(servers) < 0.5)
        total += length.mean() / 600
    result = run("Q3", servers, policy="greedy", emergencies="taxed", epochs=10)
    assert result.queue_length.mean() == pytest.approx(total, rel=0.01)
    assert result.gain.mean() == pytest.approx(-0.02 * total, rel=0.01)


def test_trips_match_a_plain_simulation():
    rng, servers, rounds = np.random.default_rng(0), 100, 60_000
    active, recovering, sprints, trips = np.zeros(servers, bool), False, 0, 0
    for _ in range(rounds):
        if recovering:
            recovering = rng.random() < 0.88
            continue
        sprinting = active & (rng.random(servers) < 0.6)
        active = (active | (rng.random(servers) < 0.5)) & ~sprinting
        sprints += sprinting.mean()
        if recovering := rng.random() < (sprinting.mean() - 0.25) / 0.5:
            trips += 1
            active[:] = False
    tenants = [Tenants(workload="M8", servers=servers, threshold=0.5)]
    result = simulate(Scenario(tenants=tenants, policy="greedy", epochs=3000))
    assert result.sprint_fraction.mean() == pytest.approx(sprints / rounds, rel=0.03)
    assert result.emergency_rate.mean() == pytest.approx(trips / rounds, rel=0.05)


@pytest.mark.parametrize(("name", "gain"), [("M1", 0.121), ("M2", 0.180), ("M6", 0.075)])
def test_rota_gains_the_reference(name, gain):
    assert run(name, policy="rota").gain.mean() == pytest.approx(gain, abs=0.001)


@settings(max_examples=25)
@given(servers=st.integers(1, 90), safe=st.floats(0.02, 0.7), later=st.floats(0, 0.7))
def test_rota_never_risks_the_breaker(servers, safe, later):
    scenario = Scenario(
        tenants=[Tenants(workload="M8", servers=servers, stay_cooling=0)],
        policy="rota",
        emergencies="taxed",
        epochs=4,
        breaker=Breaker(safe_fraction=safe),
        changes=[Change(epoch=2, safe_fraction=later)],
    )
    assert simulate(scenario).emergency_rate.max() < 1e-8


def test_backoff_trips_far_less_than_greedy_and_gains_more():
    greedy, backoff = run(policy="greedy"), run(policy="backoff")
    assert greedy.emergency_rate.mean() == pytest.approx(0.073, abs=0.006)
    assert 0 < backoff.emergency_rate.mean() < 0.015
    assert backoff.gain.mean() > 1.5 * greedy.gain.mean()


def test_each_kind_has_its_own_cooling_and_threshold():
    tenants = [
        Tenants(workload="M8", stay_cooling=0),
        Tenants(workload="M8", stay_cooling=0.75),
        Tenants(workload="M8", threshold=0.7),
    ]
    result = simulate(Scenario(tenants=tenants, policy="greedy", emergencies="taxed", epochs=20))
    cycles = np.array([1 + 1, 1 + 4, 1 / 0.4 + 2])
    assert result.tenant_sprint_fraction.mean(axis=0) == pytest.approx(1 / cycles, rel=0.01)
    assert result.tenant_gain.mean(axis=0) == pytest.approx([0.55, 0.55, 0.85] / cycles, rel=0.01)


def test_changes_apply_from_their_epoch_to_the_tenants_they_name():
    tenants = [Tenants(workload="Q4", name=name) for name in ("busier", "same")]
    changes = [Change(epoch=3, tenants="busier", arrival_factor=1.25)]
    plain = Scenario(tenants=tenants, policy="greedy", emergencies="taxed", epochs=6)
    before = simulate(plain).tenant_queue_length
    after = simulate(plain.replace(changes=changes)).tenant_queue_length
    assert (after[:3] == before[:3]).all() and (after[:, 1] == before[:, 1]).all()
    busier = run(BUILT_IN["Q4"].replace(arrival_rate=15), policy="greedy", emergencies="taxed")
    assert after[-1, 0] == pytest.approx(busier.queue_length.mean(), rel=0.05)


def test_a_queue_that_grows_without_end_does_not_overflow():
    flood = Queue(arrival_rate=1e6, service_rate=0, sprint_service_rate=0)
    assert run(flood, 2, policy="greedy").queue_length[-1] == pytest.approx(7170.5e6, rel=1e-3)


def test_a_seed_gives_one_result():
    first, again, other = (run(policy="backoff", epochs=5, seed=seed).gain for seed in (3, 3, 4))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize("size", [{"servers": 10**8, "policy": "pacs"}, {"epochs": 10**12}])
def test_a_run_too_large_for_memory_is_refused(size):
    with pytest.raises(InputError, match="MiB of memory"):
        run(**size)


def test_aligned_traces_keep_their_shared_peaks():
    tenants = [Tenants(workload=Trace(gains=[0, 0, 0, gain, 0]), servers=20) for gain in (1, 2)]
    spread = Scenario(tenants=tenants, policy="dyprog", emergencies="taxed", epochs=5)
    assert simulate(spread).emergency_rate.mean() < 0.05
    assert simulate(spread.replace(aligned=True)).emergency_rate.mean() > 0.19


@pytest.mark.parametrize(
    ("workloads", "words"),
    [(["M4"], "no tenant runs one"), ([Trace(gains=[1]), Trace(gains=[1, 2])], "'#2' has 2")],
)
def test_what_cannot_be_aligned_is_refused(workloads, words):
    with pytest.raises(InputError, match=words):
        Scenario(tenants=[Tenants(workload=workload) for workload in workloads], aligned=True)
