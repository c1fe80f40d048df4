"""PACS: every server's agent learns its threshold with an actor and a critic of its own."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wattpace.rack.baselines import Taxed
from wattpace.rack.coordinator import thesis_sigma
from wattpace.rack.game import Floats, Game, play_round
from wattpace.rack.kernels import kernel, normal
from wattpace.rack.networks import (
    BATCH,
    INPUTS,
    SCRATCH,
    SIZE,
    actor_mean,
    aligned_zeros,
    new_agents,
    update,
)
from wattpace.rack.policy import Metered, Settlement
from wattpace.rack.scenario import Scenario
from wattpace.rack.workloads import Queue, Trace, Workload

_FRACTION_MEMORY = 0.9  # of the moving average that agents see
_FEWEST_AGENTS_A_THREAD = 100


class _Agents(NamedTuple):
    """Each array's first axis is the agent, and no agent reads another's row."""

    networks: Floats
    steps: NDArray[np.int64]
    mean: Floats  # the actor's output, which changes only with an update or a new fraction
    threshold_unit: Floats
    signal_unit: Floats
    reward_unit: Floats
    usual_reward: Floats  # subtracted from rewards, so the critic need not learn their level
    states: Floats
    rewards: Floats
    scores: Floats


class PacsNoNoise(Taxed):
    """PACS with the true fraction published."""

    bytes_per_server = 4 * 4 * SIZE + 256  # weights, two moments, and the draw of first weights

    def __init__(self, scenario: Scenario, rng: np.random.Generator, threads: int = 0) -> None:
        super().__init__(scenario, rng)
        self._learning = scenario.learning
        self._fraction = 0.0
        count, sizes = scenario.servers, [kind.servers for kind in scenario.tenants]
        units = np.array([_units(kind.workload) for kind in scenario.tenants], np.float32)
        self._agents = _Agents(
            networks=new_agents(count, self._learning.first_threshold, rng),
            steps=np.zeros((count, 2), np.int64),
            mean=aligned_zeros(count),
            threshold_unit=np.repeat(units[:, 0], sizes),
            signal_unit=np.repeat(units[:, 1], sizes),
            reward_unit=np.repeat(units[:, 2], sizes),
            usual_reward=aligned_zeros(count),
            states=aligned_zeros(count, BATCH + 1, INPUTS),
            rewards=aligned_zeros(count, BATCH),
            scores=aligned_zeros(count, BATCH),
        )
        useful = max(1, count // _FEWEST_AGENTS_A_THREAD)
        threads = threads or min(len(os.sched_getaffinity(0)), useful)
        edges = np.linspace(0, count, threads + 1).astype(int).tolist()
        self._shares = [(first, stop, aligned_zeros(SCRATCH)) for first, stop in pairwise(edges)]
        self._pool = ThreadPoolExecutor(threads)

    def play(self, game: Game, rounds: int) -> None:
        agents, fraction = self._agents, np.float32(self._fraction)
        taxes, exploration = self._coordinator.tax_per_round, self._learning.exploration
        _refresh_means(agents, fraction)
        if rounds == 0:
            _act(game, 0, agents, fraction, taxes, exploration, self._key)
            self._learn((0, 0, self._shares[0][2]))
        while rounds:
            until_update = BATCH - int(game.rack[0]["round"]) % BATCH
            played = min(rounds, until_update)
            _act(game, played, agents, fraction, taxes, exploration, self._key)
            rounds -= played
            if played == until_update:
                others = self._pool.map(self._learn, self._shares[1:])
                self._learn(self._shares[0])
                list(others)

    def _learn(self, share: tuple[int, int, Floats]) -> None:
        learning = self._learning
        _learn(self._agents, *share, (learning.actor_rate, learning.critic_rate, learning.discount))

    def settle(self, metered: Metered) -> Settlement:
        settlement = super().settle(metered)
        if not math.isnan(settlement.published_fraction):
            seen = min(max(settlement.published_fraction, 0), 1)
            self._fraction += (1 - _FRACTION_MEMORY) * (seen - self._fraction)
        return settlement


class Pacs(PacsNoNoise):
    """PACS as published: the fraction is noised by the thesis's equation 3.4."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator, threads: int = 0) -> None:
        self.sigma = thesis_sigma(scenario)
        super().__init__(scenario, rng, threads)


def _units(workload: Workload) -> tuple[float, float, float]:
    """A typical large signal, the largest signal, and a typical large reward.

    Thresholds, the critic's input and rewards are counted in these. The authors set such scales
    by hand for each workload; this rule gives about theirs, and covers other workloads too.
    """
    if isinstance(workload, Queue):
        swing = math.sqrt(workload.arrival_rate + workload.service_rate + 1)
        typical = min(swing, workload.longest_seen)
        return typical, workload.longest_seen, typical * workload.cost
    gains = workload.scaled_gains if isinstance(workload, Trace) else workload.gains
    largest = max(gains.max(), 1e-30)
    typical = max(min(largest, 2 * gains.mean()), 1e-30)
    return typical, largest, typical


@kernel()
def _refresh_means(agents: _Agents, fraction: np.float32) -> None:
    for agent in range(len(agents.mean)):
        agents.mean[agent] = actor_mean(agents.networks[agent], fraction)


@kernel()
def _observe(game: Game, agents: _Agents, row: int, fraction: np.float32) -> None:
    states, unit, active, signal = agents.states, agents.signal_unit, game.active, game.signal
    for agent in range(len(states)):
        states[agent, row, 0] = not active[agent]
        states[agent, row, 1] = signal[agent] / unit[agent]
        states[agent, row, 2] = fraction


@kernel()
def _act(
    game: Game,
    rounds: int,
    agents: _Agents,
    fraction: np.float32,
    taxes: NDArray[np.float64],
    exploration: float,
    key: int,
) -> None:
    """Play rounds of one mini-batch, and record them in each agent's buffer."""
    count = len(agents.mean)
    for _ in range(rounds):
        now = game.rack[0]["round"]
        row = now % BATCH
        _observe(game, agents, row, fraction)
        for agent in range(count):
            if game.active[agent]:
                draw = normal(key, now * count + agent)
                threshold = agents.mean[agent] + exploration * draw
                game.wants[agent] = game.signal[agent] >= threshold * agents.threshold_unit[agent]
                agents.scores[agent, row] = draw / exploration
        play_round(game)
        for agent in range(count):
            utility = (game.reward[agent] - taxes[agent]) / agents.reward_unit[agent]
            agents.rewards[agent, row] = utility - agents.usual_reward[agent]
            agents.usual_reward[agent] += max(1 / (now + 1), 0.01) * agents.rewards[agent, row]
    _observe(game, agents, BATCH, fraction)


@kernel()
def _learn(
    agents: _Agents, first: int, stop: int, scratch: Floats, settings: tuple[float, float, float]
) -> None:
    # The networks outgrow the processor's cache, so each sweep starts where the last one ended.
    backwards = first < stop and agents.steps[first, 0] % 2 == 1
    for position in range(stop - first):
        agent = stop - 1 - position if backwards else first + position
        networks, states = agents.networks[agent], agents.states[agent]
        rewards, scores = agents.rewards[agent], agents.scores[agent]
        update(networks, scratch, states, rewards, scores, agents.steps[agent], settings)
        agents.mean[agent] = actor_mean(networks, states[BATCH, 2])
