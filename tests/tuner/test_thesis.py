import itertools

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from tests.tuner.systems import SERVER, drive, server
from wattpace import Tuner
from wattpace.tuner import Status
from wattpace.tuner.regressors import MODELS, GaussianProcess


def test_the_gaussian_process_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    points, query = rng.random((12, 3)), rng.random((30, 3))
    values = np.sin(4 * points).sum(axis=1)
    ours = GaussianProcess(points, values)
    fixed = GaussianProcessRegressor(Matern(ours.length_scale, "fixed", nu=0.5))
    mean, deviation = fixed.fit(points, values).predict(query, return_std=True)
    np.testing.assert_allclose(ours.mean(query), mean, atol=1e-6)
    np.testing.assert_allclose(ours.deviation(query), deviation, atol=1e-6)
    fitted = GaussianProcessRegressor(Matern(nu=0.5)).fit(points, values).kernel_.length_scale
    assert 1 / 1.6 < ours.length_scale / fitted < 1.6


def test_scope_skips_start_up_and_then_moves_once_an_interval():
    settings = drive(Tuner(SERVER, cap=500, policy="scope", interval=4), server, 27).settings
    assert [len(list(stay)) for _, stay in itertools.groupby(settings)] == [14, 4, 4, 4, 1]


def test_a_violation_ends_the_interval_at_once():
    tuner = Tuner(SERVER, cap=80, policy="scope")
    drive(tuner, server, 21)
    tried = tuner.ask()
    tuner.tell(objective=1, safety=80)
    assert tuner.ask() != tried


@pytest.mark.parametrize("gamma", [0, 0.5, 1])
def test_scope_stays_within_gamma_of_the_latest_safe_setting(gamma):
    tuner = Tuner(SERVER, cap=500, policy="scope", gamma=gamma, interval=1)
    indices = [tuner.space.index(setting) for setting in drive(tuner, server, 22).settings]
    steps = np.linalg.norm(np.diff(tuner.space.scaled(np.array(indices)), axis=0), axis=1)
    assert gamma / 3 <= steps.max() <= gamma + 1e-9


def test_without_locality_far_more_settings_are_taken_to_be_safe():
    sizes = []
    for policy in ("scope", "scope-no"):
        tuner = Tuner(SERVER, cap=80, policy=policy)
        drive(tuner, server, 20)
        sizes.append(len(tuner.policy.safe_set()))
    assert 2 * sizes[0] < sizes[1]


def test_with_no_safe_candidate_scope_takes_the_lowest_predicted_and_says_so():
    tuner = Tuner({"a": [1, 2, 3, 4]}, cap=50, policy="scope", model="linear", interval=1)
    settings = drive(tuner, lambda a: (a, 30 * a), 12, noise=0).settings
    assert settings[-1] == {"a": 2}
    assert (tuner.ask(), tuner.status) == ({"a": 3}, Status.NO_SAFE_CANDIDATE)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_finds_faster_safe_settings(model):
    history = drive(Tuner(SERVER, cap=80, policy="scope", model=model, interval=1), server, 20)
    assert history.objectives[history.safeties < 80].max() > 2 * history.objectives[0]


def test_stageopt_freezes_its_safe_set():
    tuner = Tuner(SERVER, cap=80, policy="stageopt", interval=1)
    drive(tuner, server, 17)
    frozen = tuner.policy.safe_set().copy()
    later = drive(tuner, server, 2).settings
    assert np.array_equal(tuner.policy.safe_set(), frozen)
    assert all(tuner.space.index(setting) in frozen for setting in later)


def test_bo_ignores_the_cap_and_never_repeats_a_setting():
    history = drive(Tuner(SERVER, cap=40, policy="bo", interval=1), server, 40)
    assert history.safeties.max() > 100
    assert len({tuple(setting.values()) for setting in history.settings}) == 30
