"""A server that plays a sweep: a steady job, with modelled noise, for a fixed time."""

import math

from wattpace.governor.loop import Reading
from wattpace.replay.server import ReplayedServer
from wattpace.replay.trace import SWEEP_READINGS, SWEEP_WATTS_NOISE


class SteadyServer(ReplayedServer):
    """Its `progress` is a share of what the sweep's fastest setting does in the same time."""

    def wait(self) -> bool:
        return len(self.true_watts) < SWEEP_READINGS

    def measure(self, *, now: bool = False) -> Reading | None:
        trace, index = self._trace, self._index
        growth = float(1 / trace.times_s[index])
        self.progress += growth
        watts = float(trace.watts[index]) * math.exp(SWEEP_WATTS_NOISE * self._rng.normal())
        return Reading(self._metered(watts), growth * self._objective_noise(), 1.0)
