"""One face for NVIDIA's and AMD's GPUs: the power limit, who uses it, and how busy it is."""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from wattpace.machine import gpu, remedies, sysfs
from wattpace.machine.sensors.amdgpu import AmdGpuSensor
from wattpace.machine.sensors.base import Sensor
from wattpace.machine.sensors.nvml import GpuSensor
from wattpace.machine.sensors.sum import parts_of

_SM_CLOCK = 1  # NVML_CLOCK_SM
_LEAST_AMD_SHARE = 0.25  # of its limit, where the driver would take any, and 0 means "default"


class Card(ABC):
    """A GPU that a sensor meters."""

    target: str
    """Its power limit, as the journal names it."""
    units_per_w: int

    def __init__(self, sensor: Sensor) -> None:
        self.sensor, self.label = sensor, sensor.covers

    @property
    @abstractmethod
    def claim_name(self) -> str:
        """What makes a run its one writer."""

    @abstractmethod
    def limit_w(self) -> float | None:
        """The limit now."""

    @abstractmethod
    def least_w(self) -> float | None:
        """The lowest limit that it takes."""

    @abstractmethod
    def refusal(self) -> str | None:
        """Why the limit cannot be set, or None. It is tried by setting it as it is."""

    @abstractmethod
    def users(self) -> set[int]:
        """The processes that compute on it. One that only draws a desktop does not count."""

    @abstractmethod
    def busy_ghz(self) -> float | None:
        """Its clock, times the share of the last moments in which it ran a kernel."""


class NvidiaCard(Card):
    """Through NVML."""

    units_per_w = 1000

    def __init__(self, sensor: GpuSensor) -> None:
        super().__init__(sensor)
        self.gpu, self.target = sensor.gpu, f"{gpu.PREFIX}{sensor.gpu.uuid}/gpu_watts"

    @property
    def claim_name(self) -> str:
        return self.gpu.uuid

    def limit_w(self) -> float | None:
        return (self.gpu.query("GetPowerManagementLimit") or 0) / 1000 or None

    def least_w(self) -> float | None:
        return (self.gpu.query("GetPowerManagementLimitConstraints") or [0])[0] / 1000 or None

    def refusal(self) -> str | None:
        return gpu.refusal("gpu_watts", self.gpu)

    def users(self) -> set[int]:
        return {process.pid for process in self.gpu.query("GetComputeRunningProcesses") or ()}

    def busy_ghz(self) -> float | None:
        rates = self.gpu.query("GetUtilizationRates")
        mhz = self.gpu.query("GetClockInfo", _SM_CLOCK)
        return None if rates is None or mhz is None else rates.gpu / 100 * mhz / 1000


class AmdCard(Card):
    """Through the amdgpu driver's files."""

    units_per_w = 1_000_000

    def __init__(self, sensor: AmdGpuSensor, root: Path) -> None:
        super().__init__(sensor)
        self._folder, self._kfd = sensor.channel.folder, root / "sys/class/kfd/kfd"
        self.target = str(self._folder / "power1_cap")

    @property
    def claim_name(self) -> str:
        return str(self._folder.resolve())

    def limit_w(self) -> float | None:
        return (sysfs.read_int(self.target) or 0) / 1e6 or None

    def least_w(self) -> float | None:
        stated_w = (sysfs.read_int(f"{self.target}_min") or 0) / 1e6
        return stated_w or round(_LEAST_AMD_SHARE * (self.limit_w() or 0)) or None

    def refusal(self) -> str | None:
        if not os.access(self.target, os.W_OK):
            return remedies.for_denied("write", self.target)
        try:
            sysfs.write(self.target, sysfs.read(self.target))
        except OSError as error:
            return f"{self.label} refuses it ({error.strerror})"
        return None

    def users(self) -> set[int]:
        # Every ROCm process is listed under every GPU, but holds memory only on those it uses.
        files = self._kfd.glob(f"proc/*/vram_{self._kfd_id()}")
        return {int(file.parent.name) for file in files if sysfs.read_int(file)}

    def busy_ghz(self) -> float | None:
        if sysfs.read(self._folder / "device/power/runtime_status") == "suspended":
            return 0.0
        percent = sysfs.read_int(self._folder / "device/gpu_busy_percent")
        hertz = sysfs.read_int(self._folder / "freq1_input")
        return None if percent is None or hertz is None else percent / 100 * hertz / 1e9

    def _kfd_id(self) -> int | None:
        minors = [n.name.removeprefix("renderD") for n in self._folder.glob("device/drm/renderD*")]
        for node in self._kfd.glob("topology/nodes/*"):
            with suppress(OSError):
                lines = (node / "properties").read_text().splitlines()
                if any(f"drm_render_minor {minor}" in lines for minor in minors):
                    return sysfs.read_int(node / "gpu_id")
        return None


def cards_of(sensor: Sensor, root: Path) -> list[Card]:
    """The GPUs among a sensor's parts."""
    cards: list[Card] = []
    for part in parts_of(sensor):
        if isinstance(part, GpuSensor):
            cards.append(NvidiaCard(part))
        elif isinstance(part, AmdGpuSensor):
            cards.append(AmdCard(part, root))
    return cards
