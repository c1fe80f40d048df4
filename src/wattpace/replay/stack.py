"""A replayed server as a rack sees it: always at work, under a cap that keeps changing."""

from collections.abc import Callable

import numpy as np

from wattpace.governor.loop import Reading, govern
from wattpace.replay.server import ReplayedServer
from wattpace.replay.trace import Trace
from wattpace.tuner import Policy, Setting, Tuner


class GovernedServer:
    """Runs its job over and over under one governor, whose cap may change every second."""

    def __init__(
        self,
        trace: Trace,
        cap_w: float,
        seed: int,
        policy: Callable[..., Policy] | None = None,
    ) -> None:
        self._trace, self._rng = trace, np.random.default_rng(seed)
        self._run = ReplayedServer(trace, self._rng)
        self._finished = 0
        self.tuner = Tuner(trace.space, cap_w, policy=policy, seed=seed)
        self._steps = govern(self, self.tuner)

    @property
    def jobs_done(self) -> float:
        """With the share done of the one under way."""
        return self._finished + min(self._run.progress, 1.0)

    def run_a_second(self, cap_w: float) -> Reading:
        """What the server's own sensors read."""
        self.tuner.cap = cap_w
        return next(self._steps).reading

    def apply(self, setting: Setting) -> None:
        self._setting = setting
        self._run.apply(setting)

    def measure(self) -> Reading | None:
        if reading := self._run.measure():
            return reading
        self._finished += 1
        self._run = ReplayedServer(self._trace, self._rng)
        self._run.apply(self._setting)
        return self._run.measure()
