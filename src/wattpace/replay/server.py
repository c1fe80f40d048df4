"""A server that plays a trace, spliced wherever the setting changes."""

import math
from collections import deque

import numpy as np

from wattpace.governor.loop import Reading
from wattpace.replay.trace import Trace
from wattpace.tuner import Setting

_PROGRESS_AFTER_A_CHANGE = 0.98
_OBJECTIVE_NOISE = 0.05


class ReplayedServer:
    """Offers the governor what a real machine offers. The rules are in docs/replay.md."""

    def __init__(self, trace: Trace, rng: np.random.Generator) -> None:
        self._trace = trace
        self._rng = rng
        self._index: int | None = None
        self._measured_index: int | None = None
        self.progress = 0.0
        """The share of the job that is done."""
        self._delayed_w: deque[float] = deque(maxlen=trace.meter.delay_s + 1)
        self._smoothed_w: float | None = None
        self.true_watts: list[float] = []

    def apply(self, setting: Setting) -> None:
        self._index = self._trace.space.index(setting)

    def measure(self) -> Reading | None:
        trace, index = self._trace, self._index
        assert index is not None, "apply a setting first"
        # The slack absorbs the rounding of 1/T summed T times.
        progress = self.progress + 1e-9
        if progress >= 1:
            return None
        length_s = int(trace.lengths_s[index])
        sample = trace.offsets[index] + int(progress * length_s)
        share = 1.0 if self._measured_index in (None, index) else _PROGRESS_AFTER_A_CHANGE
        growth = share / length_s
        if trace.work is None:
            activity = trace.activity[int(progress * len(trace.activity))]
            work = growth * activity * math.exp(_OBJECTIVE_NOISE * self._rng.standard_normal())
        else:
            work = share * trace.work[sample]
        duration_s = min(1.0, (1 - self.progress) / growth)
        self.progress += growth
        self._measured_index = index
        self.true_watts.append(float(trace.watts[sample]))
        return Reading(self._metered(self.true_watts[-1]), float(work), duration_s)

    def _metered(self, watts: float) -> float:
        meter = self._trace.meter
        self._delayed_w.append(watts)
        delayed_w = self._delayed_w[0]
        self._smoothed_w = delayed_w + meter.smoothing * (
            (self._smoothed_w or delayed_w) - delayed_w
        )
        return self._smoothed_w * math.exp(meter.noise and self._rng.normal(0, meter.noise))
