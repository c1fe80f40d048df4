import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from tests.rack.helper import rack
from wattpace.errors import InputError
from wattpace.rack import Change, simulate
from wattpace.rack.env import RackEnv


def test_it_passes_pettingzoos_own_checks():
    parallel_api_test(RackEnv(rack("Q1", 6, epochs=2)), num_cycles=200)
    parallel_seed_test(lambda: RackEnv(rack(servers=6, epochs=2)))


@pytest.mark.parametrize("workload", ["M4", "Q3"])
def test_it_is_the_simulators_game(workload):
    changes = [Change(epoch=2, safe_fraction=0.1)]
    scenario = rack(workload, 20, epochs=5, policy="greedy", seed=7, changes=changes)
    env, rewards = RackEnv(scenario, noise=False), []
    observations, _ = env.reset()
    while env.agents:
        active = {name: bool(seen[0]) for name, seen in observations.items()}
        observations, reward, _, cut_short, infos = env.step(dict.fromkeys(env.agents, 1))
        assert {name: info["sprinted"] for name, info in infos.items()} == active
        assert env.observation_space("server_0").contains(observations["server_0"])
        rewards.append(np.mean(list(reward.values())))
    assert all(cut_short.values())
    assert np.reshape(rewards, (5, 60)).mean(axis=1) == pytest.approx(simulate(scenario).utility)


def test_a_missing_action_is_named():
    env = RackEnv(rack(servers=2))
    env.reset()
    with pytest.raises(InputError, match="server_1"):
        env.step({"server_0": 1})
