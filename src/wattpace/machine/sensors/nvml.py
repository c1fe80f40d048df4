"""The watts of one NVIDIA GPU."""

import time

from wattpace.errors import MachineError
from wattpace.machine.gpu import Gpu
from wattpace.machine.sensors.base import Sample, Sensor, plausible
from wattpace.machine.sensors.counters import EnergyCounter

_AVERAGING_S = 1.0


class GpuSensor(Sensor):
    """Uses the energy counter, which has no lag, or else NVML's one-second average."""

    name = "nvml"
    covers_cpus = False
    problem = "NVML gives no reading for the GPU"

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.covers = f"{gpu.query('GetName')} ({gpu.uuid[:12]})"
        self._counter = None if self._energy_uj() is None else EnergyCounter(self._energy_uj)
        self.is_counter = self._counter is not None
        if self._counter is None and gpu.query("GetPowerUsage") is None:
            raise MachineError(f"{self.covers} does not report its power: use an outside meter")

    def sample(self) -> Sample:
        if self._counter:
            watts, since_s = self._counter.sample()
            return Sample(plausible(watts), since_s)
        milliwatts = self._gpu.query("GetPowerUsage") or 0
        return Sample(plausible(milliwatts / 1000), time.monotonic() - _AVERAGING_S)

    def _energy_uj(self) -> int | None:
        millijoules = self._gpu.query("GetTotalEnergyConsumption")
        return None if millijoules is None else int(millijoules) * 1000
