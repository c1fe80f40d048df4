import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tuner.systems import SERVER, best, drive, server
from wattpace import Tuner
from wattpace.errors import InputError
from wattpace.tuner import Space
from wattpace.tuner.pace import tracker
from wattpace.tuner.pace.features import Belief, Features
from wattpace.tuner.pace.pool import Pool


def scaled(work=1.0, watts=1.0):
    return lambda *values: np.multiply(server(*values), (work, watts))


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), knobs=st.integers(1, 4))
def test_gets_near_the_best_safe_setting_of_a_random_system_and_seldom_breaks_the_cap(seed, knobs):
    rng = np.random.default_rng(seed)
    space = {f"k{knob}": range(2, rng.integers(6, 12)) for knob in range(knobs)}
    gains, costs = rng.uniform(0, 1, knobs), rng.uniform(0.5, 2, knobs)

    def system(*values):
        return np.prod(np.power(values, gains)), 20 + np.power(values, costs).sum()

    cap = 1.25 * system(*[rng.integers(3, 6)] * knobs)[1]
    history = drive(Tuner(space, cap), system, 250, seed=seed)
    assert (history.safeties >= cap).sum() <= 2
    assert history.objectives[-50:].mean() > 0.8 * best(space, system, cap)


def test_settles_on_a_steady_job_and_still_notices_a_new_phase():
    tuner = Tuner(SERVER, cap=80)
    steady = drive(tuner, server, 600)
    assert steady.moves(last=250) <= 2
    assert steady.objectives[-1] > 0.85 * best(SERVER, server, 80)

    def serial(cpu_ghz, sockets, cores):
        return cpu_ghz**2 / cores**0.2, server(cpu_ghz, sockets, cores)[1]

    assert drive(tuner, serial, 300).objectives[-1] > 0.85 * best(SERVER, serial, 80)


def test_follows_power_that_doubles_and_later_falls_back():
    tuner = Tuner(SERVER, cap=120)
    drive(tuner, server, 300)
    doubled = drive(tuner, scaled(watts=2), 200)
    assert doubled.safeties[0] > 120 > doubled.safeties[2:].max()
    assert doubled.objectives[-1] > 0.75 * best(SERVER, scaled(watts=2), 120)
    assert drive(tuner, server, 300).objectives[-1] > 0.85 * best(SERVER, server, 120)


def test_a_heavy_phase_that_comes_back_is_remembered_for_longer():
    tuner, violations = Tuner(SERVER, cap=100), []
    for _ in range(4):
        violations.append((drive(tuner, scaled(watts=1.4), 20).safeties >= 100).sum())
        drive(tuner, server, 200)
    assert violations[1] > 0 == violations[2] == violations[3]


@pytest.mark.parametrize("start_up_s", [4, 8, 12])
def test_a_quiet_start_up_is_not_trusted(start_up_s):
    tuner = Tuner(SERVER, cap=70)
    drive(tuner, lambda ghz, sockets, cores: (ghz, 12 + 6 * sockets), start_up_s)
    assert drive(tuner, server, 30).safeties.max() < 70


def test_one_answer_to_the_knobs_is_enough_to_leave_a_low_start():
    tuner = Tuner({"cpu_quota": np.arange(2, 21) / 20}, cap=90, start={"cpu_quota": 0.2})
    assert drive(tuner, lambda quota: (quota, 20 + 100 * quota), 10).safeties[-1] > 65


@pytest.mark.parametrize("seed", range(4))
def test_settles_just_below_a_cliff(seed):
    tuner = Tuner({"a": range(1, 21)}, cap=60)
    history = drive(tuner, lambda a: (a, 30 + a + 50 * (a > 12)), 400, seed=seed)
    assert (history.safeties >= 60).sum() <= 4
    assert history.objectives[-100:].mean() >= 10


@pytest.mark.parametrize("delay", [1, 3])
def test_learns_through_a_lagging_meter(delay):
    history = drive(Tuner(SERVER, cap=80), server, 250, delay=delay)
    assert (history.safeties >= 80).sum() <= 3
    assert history.objectives[-30:].mean() > 0.8 * best(SERVER, server, 80)


def test_saves_power_under_a_latency_target_with_a_negative_objective():
    knobs = {"cpu_ghz": [3.5, 3, 2.5, 2, 1.5], "cores": [8, 6, 4, 3, 2]}

    def service(ghz, cores):
        return -(20 + cores * ghz**2), 100 / max(ghz * cores - 2, 0.1)

    history = drive(Tuner(knobs, cap=20), service, 250)
    assert (history.safeties >= 20).sum() <= 2
    assert history.objectives[-1] > 1.2 * best(knobs, service, 20)


def test_a_changed_cap_applies_at_once_with_what_was_learned():
    tuner = Tuner(SERVER, cap=120)
    drive(tuner, server, 150)
    for cap in (60, 120, 60):
        tuner.cap = cap
        history = drive(tuner, server, 10)
        assert history.safeties.max() < cap
        assert history.objectives[0] > 0.7 * best(SERVER, server, cap)


def test_more_risk_goes_nearer_the_cap():
    cautious, bold = (
        drive(Tuner(SERVER, 80, risk=risk), server, 30, noise=0.05) for risk in (0.05, 20)
    )
    assert cautious.objectives.sum() < bold.objectives.sum()


def first_memory(system):
    tuner = Tuner(SERVER, cap=80)
    drive(tuner, system, 200)
    return json.loads(json.dumps(tuner.memory(), allow_nan=False))


def test_memory_speeds_up_the_same_job():
    cold, warm = (
        drive(Tuner(SERVER, 80, memory=memory), server, 20, seed=1)
        for memory in (None, first_memory(server))
    )
    assert warm.objectives.sum() > 1.1 * cold.objectives.sum()
    assert warm.safeties.max() < 80


@pytest.mark.parametrize("other", [scaled(watts=0.5), scaled(watts=0.8), scaled(3, 0.6)])
def test_memory_of_a_lighter_job_does_not_break_the_cap(other):
    history = drive(Tuner(SERVER, 80, memory=first_memory(other)), server, 40, seed=1)
    assert history.safeties.max() < 80


def test_memory_of_other_knobs_is_ignored_and_damaged_memory_is_named():
    memory, knobs = first_memory(server), SERVER | {"cores": [1, 2, 3, 4, 5]}
    warm, cold = (drive(Tuner(knobs, 80, memory=m), server, 20).settings for m in (memory, None))
    assert warm == cold
    memory["learned"]["safety_mean"].pop()
    with pytest.raises(InputError, match="damaged 'safety_mean'"):
        Tuner(SERVER, 80, memory=memory)


def test_state_does_not_grow():
    tuner, sizes = Tuner(SERVER, cap=80), []
    for _ in range(2):
        drive(tuner, server, 400)
        sizes.append(len(pickle.dumps(tuner)))
    assert sizes[1] < 1.01 * sizes[0]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_climbs_in_a_space_too_large_to_scan(is_sparse):
    knobs = {name: range(1, 11) for name in "abcdef"}
    rows = np.random.default_rng(0).integers(1, 11, (20_000, 6)).tolist()
    allowed = [dict(zip(knobs, row, strict=True)) for row in [[1] * 6, *rows]]
    tuner = Tuner(knobs, cap=75, allowed=allowed if is_sparse else None)
    history = drive(tuner, lambda *values: (np.prod(values) ** 0.2, 40 + sum(values)), 150)
    assert (history.safeties >= 75).sum() <= 1
    best_allowed = max(np.prod(row) ** 0.2 for row in rows if sum(row) < 35)
    assert history.objectives[-30:].mean() > 0.5 * best_allowed > 3 * history.objectives[0]


def test_the_fast_forecast_agrees_with_plain_algebra():
    features, rng = Features(Space(SERVER)), np.random.default_rng(0)
    root, indices = rng.normal(size=(features.size, features.size)), np.arange(3, 60)
    belief, rows = Belief(rng.normal(size=features.size), root @ root.T), features.of(indices)
    means, variances = Pool(indices, rows).forecast(belief)
    np.testing.assert_allclose(means, rows @ belief.mean, atol=1e-5)
    np.testing.assert_allclose(variances, np.diag(rows @ belief.covariance @ rows.T), rtol=1e-4)


def test_the_filter_agrees_with_a_plain_mixture_of_kalman_updates():
    fast = tracker.Tracker(Belief(np.array([0.5, 0.0]), np.diag([0.1, 0.0])))
    first, row = (np.r_[np.eye(tracker.QUIRKS)[slot], slot, 1] for slot in (0, 1))
    fast.update(first, 3.0)
    mean, covariance = fast.belief().mean.copy(), fast.belief().covariance.copy()
    shares = fast._shares[0] + tracker._PERSISTENCE * (fast._chances[0] - fast._shares[0])
    weights, means, moments = [], [], []
    for share, noise, step, cliff in zip(
        shares, tracker._NOISE, tracker._STEP, tracker._CLIFF, strict=True
    ):
        prior = covariance + np.diag(np.r_[cliff**2 * row[:-2], 0, step**2])
        variance, surprise = row @ prior @ row + noise**2, 4.2 - row @ mean
        gain = prior @ row / variance
        weights.append(share * np.exp(-(surprise**2) / variance / 2) / np.sqrt(variance))
        means.append(mean + gain * surprise)
        moments.append(prior - np.outer(gain, gain) * variance + np.outer(means[-1], means[-1]))
    merged = np.average(means, 0, weights)
    fast.update(row, 4.2)
    np.testing.assert_allclose(fast.belief().mean, merged, atol=1e-9)
    np.testing.assert_allclose(
        fast.belief().covariance,
        np.average(moments, 0, weights) - np.outer(merged, merged),
        atol=1e-9,
    )
