"""What a policy is given and what it must do. Subclass `Policy` to plug in your own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wattpace.tuner.space import Indices, Space


@dataclass
class Problem:
    """All that a policy knows before its first reading. Settings are numbers in `space`."""

    space: Space
    start: int
    cap: float
    """The tuner changes this when its own cap changes, and then calls `choose` again."""
    rng: np.random.Generator
    memory: Mapping[str, Any] | None = None
    """What this policy's `memory` returned in an earlier run on the same knobs."""
    throttled: bool = False
    """Whether something else holds the cap, so that any setting is safe."""
    idle: float | None = None
    """Behind a throttle, the safety reading with the job held. It may change between readings."""
    duty: float | None = None
    """The share of time that the job was let run in the reading being observed, if known."""


class Policy(ABC):
    """Decides which setting to run next. Keyword arguments of a subclass are its options."""

    heeds_cap: ClassVar[bool] = True
    """Whether the tuner steps in when the start is unsafe or violations go on."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.expects_safety = True
        """Set it to False while `choose` finds nothing that it predicts to be safe."""

    @abstractmethod
    def observe(self, index: int, objective: float | None, safety: float) -> None:
        """Take one valid reading. It may come from a setting that the tuner fell back to."""

    @abstractmethod
    def choose(self) -> int:
        """The setting for the next interval."""

    def safe_set(self) -> Indices | None:
        """The settings now predicted to be safe, for policies that predict any."""
        return None

    def memory(self) -> dict[str, Any]:
        """What a later run should be given, in JSON types."""
        return {}


class Static(Policy):
    """Stays at the start."""

    heeds_cap = False

    def observe(self, index: int, objective: float | None, safety: float) -> None:
        """Learns nothing."""

    def choose(self) -> int:
        return self.problem.start
