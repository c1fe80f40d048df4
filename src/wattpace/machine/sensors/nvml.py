"""The watts of one NVIDIA GPU."""

import math
import time

from wattpace.errors import MachineError
from wattpace.machine.gpu import Gpu
from wattpace.machine.sensors.base import Sample, Sensor, plausible
from wattpace.machine.sensors.counters import SLOWEST_TICK_S, EnergyCounter

_AVERAGING_S = 1.0
_STEP_S = 0.1  # of an H200's counter
_ALIKE, _PAID_OUT_S = 0.15, 10.0


class Destepper:
    """Polled about as often as it steps, a counter now and then shows two steps in one poll.

    Or it shows one step in two polls. Such a reading, of just twice or half the one before, is
    put right. The joules that this moves are paid out over the next seconds, so the mean is kept.
    """

    def __init__(self) -> None:
        self._before_w = self._owed_j = 0.0
        self._factor = 1.0

    def __call__(self, watts: float, span_s: float) -> float:
        factor = {1: 0.5, 2: 2.0}.get(round(span_s / _STEP_S), 1.0)
        # A counter cannot run ahead, or fall behind, twice in a row.
        if factor == self._factor or not math.isclose(
            factor * watts, self._before_w, rel_tol=_ALIKE
        ):
            factor = 1.0
        self._factor, self._before_w = factor, factor * watts
        shown_w = max(self._before_w + self._owed_j / max(_PAID_OUT_S, span_s), watts / 4)
        self._owed_j += (watts - shown_w) * span_s
        return shown_w


class GpuSensor(Sensor):
    """Uses the energy counter, which has no lag, or else NVML's one-second average."""

    name = "nvml"
    covers_cpus = False
    leaves_out = "the CPUs and the rest of the machine"
    problem = "NVML gives no reading for the GPU"

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.covers = gpu, gpu.label
        self._counter, self._destep = None, Destepper()
        self._latest = Sample(None, -math.inf)
        if self._energy_uj():
            self._counter = EnergyCounter(self._energy_uj, tick_s=SLOWEST_TICK_S)
        elif self._average().watts is None:
            raise MachineError(f"{self.covers} does not report its power: use an outside meter")
        self.is_counter = self._counter is not None

    def sample(self) -> Sample:
        if self._counter:
            watts, since_s = self._counter.sample()
            if watts:
                if since_s != self._latest.since_s:
                    self._latest = Sample(self._destep(watts, self._counter.span_s), since_s)
                return self._latest
            if watts is None and not self._counter.is_starting and self._energy_uj():
                return Sample(None, since_s)  # it jumped, as when the driver is reloaded
        return self._average()

    def _average(self) -> Sample:
        milliwatts = self.gpu.query("GetPowerUsage") or 0
        return Sample(plausible(milliwatts / 1000), time.monotonic() - _AVERAGING_S)

    def _energy_uj(self) -> int | None:
        millijoules = self.gpu.query("GetTotalEnergyConsumption")
        return None if millijoules is None else int(millijoules) * 1000
