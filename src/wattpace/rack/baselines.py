"""Policies that do not learn. They pay PACS's taxes on the true fraction."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wattpace.rack.coordinator import PacsCoordinator
from wattpace.rack.game import Game, play_round
from wattpace.rack.kernels import kernel, new_key, uniform
from wattpace.rack.policy import Metered, Policy, Settlement
from wattpace.rack.scenario import Scenario

_CALM_ROUNDS = 100
_LONGEST_WAIT = 2**20


class Taxed(Policy):
    """The provider's side of every policy of the thesis."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._key = new_key(rng)
        self._coordinator = PacsCoordinator(scenario, self.sigma, rng.spawn(1)[0])

    def settle(self, metered: Metered) -> Settlement:
        return self._coordinator.settle(metered)


class Greedy(Taxed):
    """Sprint whenever the server is active."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        super().__init__(scenario, rng)
        self.set_thresholds([0.0] * len(scenario.tenants))

    def set_thresholds(self, thresholds: Sequence[float], ties: Sequence[float] = ()) -> None:
        """Each kind sprints above its threshold, and at it with its chance in `ties`, or always."""
        self._thresholds = np.array(thresholds, np.float32)
        self._ties = np.array(ties or [1] * len(thresholds), np.float64)

    def play(self, game: Game, rounds: int) -> None:
        _play_thresholds(game, rounds, self._thresholds, self._ties, self._key)


class Rota(Taxed):
    """Take turns, as many servers a round as can never trip the breaker."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        super().__init__(scenario, rng)
        self._turns = scenario.breaker.safe_servers(scenario.servers)

    def play(self, game: Game, rounds: int) -> None:
        _play_turns(game, rounds, self._turns)

    def settle(self, metered: Metered) -> Settlement:
        self._turns = metered.next_breaker.safe_servers(len(metered.sprints))
        return super().settle(metered)


class Backoff(Taxed):
    """Wait a random time before each sprint. A trip doubles its range, and calm halves it."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        super().__init__(scenario, rng)
        self._waits = np.zeros(scenario.servers, np.int32)
        self._window = 1

    def play(self, game: Game, rounds: int) -> None:
        self._window = _play_backoff(game, rounds, self._waits, self._window, self._key)


@kernel()
def _play_thresholds(
    game: Game, rounds: int, thresholds: NDArray[np.float32], ties: NDArray[np.float64], key: int
) -> None:
    for _ in range(rounds):
        for index in range(len(game.kinds)):
            first, stop = game.kinds[index]["first"], game.kinds[index]["stop"]
            signal, wants = game.signal[first:stop], game.wants[first:stop]
            threshold, tie = thresholds[index], ties[index]
            counter = game.rack[0]["round"] * len(game.wants) + first
            for server in range(len(wants)):
                wins_tie = tie >= 1 or uniform(key, counter + server) < tie
                wants[server] = (signal[server] > threshold) | (
                    (signal[server] == threshold) & wins_tie
                )
        play_round(game)


@kernel()
def _play_turns(game: Game, rounds: int, turns: int) -> None:
    wants, servers = game.wants, len(game.wants)
    for _ in range(rounds):
        first = game.rack[0]["round"] * turns % servers
        for server in range(servers):
            wants[server] = (first <= server < first + turns) | (server + servers < first + turns)
        play_round(game)


@kernel()
def _play_backoff(game: Game, rounds: int, waits: NDArray[np.int32], window: int, key: int) -> int:
    rack, wants, active, sprinted = game.rack[0], game.wants, game.active, game.sprinted
    for _ in range(rounds):
        was_recovering = rack["recovering"]
        for server in range(len(waits)):
            wants[server] = waits[server] <= 0
            waits[server] -= active[server]
        play_round(game)
        tripped = rack["recovering"] and not was_recovering
        if tripped:
            window = min(2 * window, _LONGEST_WAIT)
        elif rack["since_recovery"] % _CALM_ROUNDS == _CALM_ROUNDS - 1:
            window = max(window // 2, 1)
        counter = rack["round"] * len(waits)
        for server in range(len(waits)):
            wait = np.int32(uniform(key, counter + server) * window)
            waits[server] = wait if tripped | sprinted[server] else waits[server]
    return window
