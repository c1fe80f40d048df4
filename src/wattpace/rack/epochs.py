"""A game's way through its epochs: what is metered in each, and the changes between them."""

import numpy as np

from wattpace.rack.game import new_game, with_rules
from wattpace.rack.policy import Metered
from wattpace.rack.scenario import Scenario


class Epochs:
    """The caller plays an epoch's rounds on `game`, reads `metered()`, and calls `next_epoch()`."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.game = new_game(scenario, rng)
        self._stage = scenario
        self._stages = scenario.stages()
        self._next = 1

    def metered(self) -> Metered:
        rack = self.game.rack[0]
        return Metered(
            sprints=self.game.sprints,
            rounds=self._stage.rounds_per_epoch,
            open_rounds=int(rack["open_rounds"]),
            emergencies=float(rack["emergencies"]),
            breaker=self._stage.breaker,
            next_breaker=self._stages.get(self._next, self._stage).breaker,
        )

    def next_epoch(self) -> None:
        game = self.game
        game.sprints[:] = 0
        game.totals[:] = 0
        game.rack["open_rounds"] = game.rack["emergencies"] = 0
        if self._next in self._stages:
            self._stage = self._stages[self._next]
            self.game = with_rules(game, self._stage)
        self._next += 1
