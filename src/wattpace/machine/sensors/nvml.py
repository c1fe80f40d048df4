"""The watts of one NVIDIA GPU."""

import time

from wattpace.errors import MachineError
from wattpace.machine.gpu import Gpu
from wattpace.machine.sensors.base import Sample, Sensor, plausible
from wattpace.machine.sensors.counters import SLOWEST_TICK_S, EnergyCounter

_AVERAGING_S = 1.0


class GpuSensor(Sensor):
    """Uses the energy counter, which has no lag, or else NVML's one-second average."""

    name = "nvml"
    covers_cpus = False
    leaves_out = "the CPUs and the rest of the machine"
    problem = "NVML gives no reading for the GPU"

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.covers = gpu, gpu.label
        self._counter = None
        if self._energy_uj():
            self._counter = EnergyCounter(self._energy_uj, tick_s=SLOWEST_TICK_S)
        elif self._average().watts is None:
            raise MachineError(f"{self.covers} does not report its power: use an outside meter")
        self.is_counter = self._counter is not None

    def sample(self) -> Sample:
        if self._counter:
            watts, since_s = self._counter.sample()
            if watts:
                return Sample(watts, since_s)
            if watts is None and not self._counter.is_starting and self._energy_uj():
                return Sample(None, since_s)  # it jumped, as when the driver is reloaded
        return self._average()

    def _average(self) -> Sample:
        milliwatts = self.gpu.query("GetPowerUsage") or 0
        return Sample(plausible(milliwatts / 1000), time.monotonic() - _AVERAGING_S)

    def _energy_uj(self) -> int | None:
        millijoules = self.gpu.query("GetTotalEnergyConsumption")
        return None if millijoules is None else int(millijoules) * 1000
