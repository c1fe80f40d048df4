"""The sprinting game under PACS's coordinator, as a PettingZoo parallel environment."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from wattpace.errors import InputError, needs_extra
from wattpace.rack.coordinator import PacsCoordinator, thesis_sigma
from wattpace.rack.epochs import Epochs
from wattpace.rack.game import play_round
from wattpace.rack.scenario import Scenario

with needs_extra("research"):
    from gymnasium.spaces import Box, Discrete
    from pettingzoo import ParallelEnv

Observations = dict[str, NDArray[np.float32]]
Infos = dict[str, dict[str, Any]]


class RackEnv(ParallelEnv):  # type: ignore[misc]
    """One agent a server and one step a round. An episode is cut short after the last epoch.

    Action: 1 to sprint, which counts only when active. Reward: the gain minus this round's tax.
    Observation: active, in recovery, the gain or queue length, the last published fraction.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "wattpace_rack_v0", "render_modes": []}
    render_mode = None

    def __init__(self, scenario: Scenario, *, noise: bool = True) -> None:
        self._scenario = scenario
        self._sigma = thesis_sigma(scenario) if noise else 0.0
        self._rng = np.random.default_rng(scenario.seed)
        self.possible_agents = [f"server_{number}" for number in range(scenario.servers)]
        self.agents: list[str] = []
        highest = np.array([1, 1, np.finfo(np.float32).max, 1], np.float32)
        self.observation_spaces = dict.fromkeys(self.possible_agents, Box(0 * highest, highest))
        self.action_spaces: dict[str, Any] = {name: Discrete(2) for name in self.possible_agents}

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: object = None) -> tuple[Observations, Infos]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        game_rng, noise_rng = self._rng.spawn(2)
        self._epochs = Epochs(self._scenario, game_rng)
        self._coordinator = PacsCoordinator(self._scenario, self._sigma, noise_rng)
        self._fraction = 0.0
        self.agents = self.possible_agents.copy()
        return self._observe(), {name: {} for name in self.agents}

    def step(
        self, actions: Mapping[str, int]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        names = self.agents
        if not names:
            raise InputError("no episode is under way: call reset()")
        if wrong := [name for name in names if actions.get(name) not in (0, 1)]:
            raise InputError(f"the action of {wrong[0]} is {actions.get(wrong[0])!r}: give 0 or 1")
        game = self._epochs.game
        game.wants[:] = [actions[name] for name in names]
        play_round(game)
        rewards = (game.reward - self._coordinator.tax_per_round).tolist()
        epochs, rounds_into_next = divmod(game.rack[0]["round"], self._scenario.rounds_per_epoch)
        if rounds_into_next == 0:
            published = self._coordinator.settle(self._epochs.metered()).published_fraction
            self._fraction = self._fraction if np.isnan(published) else min(max(published, 0), 1)
            self._epochs.next_epoch()
        over = bool(epochs == self._scenario.epochs)
        self.agents = [] if over else names
        return (
            self._observe(),
            dict(zip(names, rewards, strict=True)),
            dict.fromkeys(names, False),
            dict.fromkeys(names, over),
            {
                name: {"sprinted": did}
                for name, did in zip(names, game.sprinted.tolist(), strict=True)
            },
        )

    def _observe(self) -> Observations:
        game = self._epochs.game
        columns = game.active, game.rack[0]["recovering"], game.signal, self._fraction
        rows = np.column_stack(np.broadcast_arrays(*columns)).astype(np.float32)
        return dict(zip(self.possible_agents, rows, strict=True))
