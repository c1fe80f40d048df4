"""What the simulator asks of a policy: the tenants' decisions and the provider's mechanism."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from wattpace.rack.game import Game
from wattpace.rack.scenario import Breaker, Scenario


@dataclass(frozen=True)
class Metered:
    """What the provider knows at the end of an epoch."""

    sprints: NDArray[np.int32]  # of each server; the array is reused, so copy what you keep
    rounds: int
    open_rounds: int  # those outside recovery
    emergencies: float
    breaker: Breaker
    next_breaker: Breaker  # the limits of the coming epoch


@dataclass(frozen=True)
class Settlement:
    """What the provider bills and publishes for an epoch."""

    charges: NDArray[np.float64]  # each server's total for this epoch, net of rebates
    published_fraction: float  # NaN if nothing is published
    figures: dict[str, float] = field(default_factory=dict)  # such as a price; the same keys always
    mode: str | None = None  # how the epoch was run, if the policy has several ways


class Policy(ABC):
    """Each epoch the simulator calls `play` and then `settle`."""

    bytes_per_server: ClassVar[int] = 64  # at the peak, to refuse a run too large for memory
    sigma: float = 0.0  # of the noise on a full epoch's published fraction

    @abstractmethod
    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def play(self, game: Game, rounds: int) -> None:
        """Fill `game.wants` and call `play_round`, `rounds` times.

        The first call has 0 rounds, so that kernels are compiled before the clock starts.
        """

    @abstractmethod
    def settle(self, metered: Metered) -> Settlement:
        """Bill the epoch just played, and publish."""
