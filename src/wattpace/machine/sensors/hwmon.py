"""Power and energy channels of hwmon devices. Channels are never added unasked."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wattpace.errors import InputError, MachineError
from wattpace.machine import sysfs
from wattpace.machine.sensors.base import Sample, Sensor, plausible
from wattpace.machine.sensors.counters import EnergyCounter, read_counter
from wattpace.machine.sensors.polled import PolledSensor

WHOLE_MACHINE_METER = "power_meter"
_READING = re.compile(r"(energy\d+)_input|(power\d+)_(?:input|average)")
_USUAL_AVERAGING_MS = 1000


@dataclass(frozen=True)
class Channel:
    """One reading of one device."""

    device: str
    channel: str
    label: str | None
    file: Path
    folder_name: str

    @property
    def name(self) -> str:
        """What `--sensor` calls it. The folder's number can change at a reboot."""
        return f"hwmon:{self.folder_name}/{self.channel}"

    def open(self, period_s: float, lag_s: float | None) -> Sensor:
        """The channel as a sensor."""
        if sysfs.read(self.file) is None:
            raise MachineError(f"{self.file} cannot be read: run under sudo")
        sensor = (
            _EnergySensor(self.file) if "energy" in self.channel else self._polled(period_s, lag_s)
        )
        sensor.covers_cpus = self.device == WHOLE_MACHINE_METER
        part = f"only the {self.device} device's {self.label or self.channel}"
        sensor.name = self.name
        sensor.covers = "the whole machine, by its ACPI meter" if sensor.covers_cpus else part
        return sensor

    def _polled(self, period_s: float, lag_s: float | None) -> Sensor:
        averaging_ms = sysfs.read_int(f"{self.file}_interval") or _USUAL_AVERAGING_MS
        averaging_s = averaging_ms / 1000 if self.file.name.endswith("average") else 0.0
        return PolledSensor(
            lambda: (sysfs.read_int(self.file) or 0) / 1e6,
            name=self.name,
            covers="",
            period_s=period_s,
            lag_s=averaging_s if lag_s is None else lag_s,
            refresh_s=averaging_s,
        )


class _EnergySensor(Sensor):
    problem = "its energy counter is unreadable, has stopped or has jumped"

    def __init__(self, file: Path) -> None:
        self._counter = EnergyCounter(partial(read_counter, file))

    def sample(self) -> Sample:
        watts, since_s = self._counter.sample()
        return Sample(plausible(watts), since_s)


def find_channels(root: Path) -> list[Channel]:
    """Every channel, the best first: the whole machine's meter, then energy before power."""
    channels: dict[tuple[str, str], Channel] = {}
    for device in sorted(root.glob("sys/class/hwmon/hwmon*")):
        name = sysfs.read(device / "name") or sysfs.read(device / "device/name") or device.name
        # Sorted so that a channel's instant reading replaces its average.
        for file in sorted([*device.glob("device/*_*"), *device.glob("*_*")], key=lambda f: f.name):
            if reading := _READING.fullmatch(file.name):
                channel = reading[1] or reading[2]
                label = sysfs.read(file.with_name(f"{channel}_label"))
                channels[device.name, channel] = Channel(name, channel, label, file, device.name)
    return sorted(channels.values(), key=lambda c: (c.device != WHOLE_MACHINE_METER, c.channel))


def choose_channel(root: Path, choice: str) -> Channel:
    """The best channel that fits `DEVICE/CHANNEL`, where either part may be left out."""
    channels = find_channels(root)
    if not channels:
        raise MachineError("no hwmon device reports power: try `sudo modprobe acpi_power_meter`")
    device, _, wanted = choice.partition("/")
    fitting = [
        channel
        for channel in channels
        if device in ("", channel.device, channel.folder_name)
        and wanted in ("", channel.channel, channel.label)
    ]
    if not fitting or (device and len({channel.folder_name for channel in fitting}) > 1):
        offered = ", ".join(f"{channel.name} ({channel.device})" for channel in channels)
        raise InputError(f"--sensor is 'hwmon:{choice}': choose one of {offered}")
    return fitting[0]
