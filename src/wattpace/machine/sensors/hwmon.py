"""Power and energy channels of hwmon devices. Channels are never added unasked."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wattpace.errors import InputError, MachineError
from wattpace.machine import remedies, sysfs
from wattpace.machine.sensors import counters
from wattpace.machine.sensors.base import Sample, Sensor, plausible
from wattpace.machine.sensors.counters import SLOWEST_TICK_S, EnergyCounter, read_counter
from wattpace.machine.sensors.meter import Meter

_ACPI_METER = "power_meter"
_READING = re.compile(r"(energy|power)(\d+)_(?:input|average)")
# The INA3221 of NVIDIA's Jetsons has no power files. Channels past its third are not rails.
_RAIL_MONITOR, _RAILS = "ina3221", (1, 2, 3)
_USUAL_AVERAGING_MS = 1000
_LOOK_S = 0.02
# Labels of: a Jetson's input; one CPU socket of a Grace or an EPYC; the total among one device's
# channels; and an ACPI meter that owns up to being a part.
_MODULE_INPUT = re.compile(r"VDD_IN|POM_5V_IN")
_SOCKET = re.compile(r"Grace Power Socket \d+|Esocket\d+")
_DEVICE_TOTAL = re.compile(r"VDD_IN|POM_5V_IN|pin|card|(?:slow)?PPT|.*\btotal\b.*", re.IGNORECASE)
_PART = re.compile(r"socket|cpu|gpu|soc\b|memory|dram|psu|supply", re.IGNORECASE)


@dataclass(frozen=True)
class Channel:
    """One reading of one device."""

    device: str
    channel: str
    label: str | None
    files: tuple[Path, ...]
    """Those that may give the reading, the best first. For a rail, its volts and its amperes."""
    folder: Path

    @property
    def name(self) -> str:
        """What `--sensor` calls it. The folder's number can change at a reboot."""
        return f"hwmon:{self.folder.name}/{self.channel}"

    @property
    def is_energy(self) -> bool:
        """Whether it counts joules."""
        return self.channel.startswith("energy")

    @property
    def is_socket(self) -> bool:
        """Whether it is one whole CPU socket."""
        return bool(_SOCKET.fullmatch(self.label or ""))

    def watts(self, file: Path | None = None) -> float | None:
        """What a power channel reads now, however implausible."""
        if self.device == _RAIL_MONITOR:
            millivolts, milliamperes = map(sysfs.read_int, self.files)
            if millivolts is None or milliamperes is None:
                return None
            return millivolts * milliamperes / 1e6
        microwatts = sysfs.read_int(file or self.best_file())
        return None if microwatts is None else microwatts / 1e6

    def best_file(self) -> Path:
        """Drivers offer files that their hardware does not fill."""
        if len(self.files) == 1 or self.device == _RAIL_MONITOR:
            return self.files[0]
        return next((file for file in self.files if plausible(self.watts(file))), self.files[0])

    def open(self, *, is_whole_machine: bool = False) -> Sensor | Meter:
        """The channel, ready to be read."""
        file = self.best_file()
        try:
            file.open().close()
        except PermissionError as error:
            raise MachineError(f"{file}: {remedies.for_denied('read')}") from error
        except OSError:
            pass  # its readings will be unknown
        covers = f"only the {self.device} device's {self.label or self.channel}"
        if is_whole_machine:
            how = "its ACPI meter" if self.device == _ACPI_METER else f"its {self.label} rail"
            covers = f"the whole machine, by {how}"
        covers_cpus = is_whole_machine or self.is_socket
        leaves_out = "" if is_whole_machine else "the rest of the machine"
        if self.is_energy:
            sensor = _EnergySensor(file)
            sensor.name, sensor.covers, sensor.leaves_out = self.name, covers, leaves_out
            sensor.covers_cpus = covers_cpus
            return sensor
        averaging_ms = sysfs.read_int(f"{file}_interval") or _USUAL_AVERAGING_MS
        averaging_s = averaging_ms / 1000 if file.name.endswith("average") else 0.0
        return Meter(
            self.name,
            covers,
            partial(self.watts, file),
            leaves_out=leaves_out,
            covers_cpus=covers_cpus,
            is_whole_machine=is_whole_machine,
            lag_s=averaging_s,
            refresh_s=averaging_s,
        )


class _EnergySensor(Sensor):
    problem = "its energy counter is unreadable, has stopped or has jumped"

    def __init__(self, file: Path) -> None:
        self._counter = EnergyCounter(partial(read_counter, file), tick_s=SLOWEST_TICK_S)

    @property
    def is_starting(self) -> bool:
        return self._counter.is_starting

    def sample(self) -> Sample:
        watts, since_s = self._counter.sample()
        return Sample(plausible(watts), since_s)


def find_channels(root: Path) -> list[Channel]:
    """Every channel, by device, and energy before power."""
    folders = sorted(root.glob("sys/class/hwmon/hwmon*"), key=lambda f: (len(f.name), f.name))
    return [channel for folder in folders for channel in _channels_of(folder)]


def _channels_of(folder: Path) -> Iterator[Channel]:
    device = sysfs.read(folder / "name") or sysfs.read(folder / "device/name") or folder.name
    if device == _RAIL_MONITOR:
        for rail in _RAILS:
            pair = folder / f"in{rail}_input", folder / f"curr{rail}_input"
            if all(file.exists() for file in pair):
                label = sysfs.read(folder / f"in{rail}_label")
                yield Channel(device, f"power{rail}", label, pair, folder)
        return
    found: dict[tuple[str, int], list[Path]] = {}
    for file in [*folder.glob("*_*"), *folder.glob("device/*_*")]:
        if reading := _READING.fullmatch(file.name):
            found.setdefault((reading[1], int(reading[2])), []).append(file)
    for (kind, number), files in sorted(found.items()):
        files.sort(key=lambda file: file.name.endswith("average"))
        named = (files[0].with_name(f"{kind}{number}_{tag}") for tag in ("label", "oem_info"))
        label = next(filter(None, map(sysfs.read, named)), None)
        yield Channel(device, f"{kind}{number}", label, tuple(files), folder)


def live(channels: Sequence[Channel]) -> list[Channel]:
    """Those that read something plausible. Energy counters are given time to tick."""
    counts = {one: read_counter(one.files[0]) for one in channels if one.is_energy}
    still = {one for one, count in counts.items() if count is not None}
    deadline_s = time.monotonic() + counters.STALLED_S
    while still and time.monotonic() < deadline_s:
        time.sleep(_LOOK_S)
        still = {one for one in still if read_counter(one.files[0]) == counts[one]}
    ticked = {one for one, count in counts.items() if count is not None} - still
    return [one for one in channels if (one in ticked if one.is_energy else plausible(one.watts()))]


def whole_machine(channels: Sequence[Channel]) -> Channel | None:
    """The channel that is known to cover everything. Firmware with several meters has none."""
    acpi = [one for one in channels if one.device == _ACPI_METER]
    if len(acpi) == 1 and not _PART.search(acpi[0].label or ""):
        return acpi[0]
    inputs = [one for one in channels if _MODULE_INPUT.fullmatch(one.label or "")]
    return inputs[0] if len(inputs) == 1 else None


def choose_channel(root: Path, choice: str) -> Sensor | Meter:
    """The channel that `DEVICE/CHANNEL` means, where either part may be left out."""
    channels = find_channels(root)
    if not channels:
        raise MachineError(remedies.for_no_hwmon(root))
    device, _, wanted = choice.partition("/")
    fitting = [
        one
        for one in channels
        if device in ("", one.device, one.folder.name) and wanted in ("", one.channel, one.label)
    ]
    whole = whole_machine(channels)
    chosen = fitting[0] if len(fitting) == 1 else _evident(fitting, whole)
    if not chosen:
        offered = ", ".join(
            f"{one.name} ({' '.join(filter(None, [one.device, one.label]))})"
            for one in fitting or channels
        )
        spec = f"hwmon:{choice}" if choice else "hwmon"
        raise InputError(f"--sensor {spec} is no single live channel: choose among {offered}")
    return chosen.open(is_whole_machine=chosen == whole)


def _evident(channels: Sequence[Channel], whole: Channel | None) -> Channel | None:
    """The whole machine, or else the total of the only device that is alive."""
    if whole and whole in channels and live([whole]):
        return whole
    alive = live(channels)
    if len({one.folder for one in alive}) != 1:
        return None
    siblings = [one for one in channels if one.folder == alive[0].folder]
    totals = [one for one in siblings if _DEVICE_TOTAL.fullmatch(one.label or "")]
    fitting = [one for one in alive if one in totals] if totals else alive
    # One rail often has both an energy channel and a power channel.
    rails = {
        one.label or one.channel.removeprefix("energy").removeprefix("power") for one in fitting
    }
    return fitting[0] if len(rails) == 1 else None
