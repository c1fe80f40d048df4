"""From `--sensor` to a working sensor."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from wattpace.errors import InputError, MachineError
from wattpace.machine.gpu import job_gpus
from wattpace.machine.grant import Grant
from wattpace.machine.rapl import read_zones
from wattpace.machine.sensors import hwmon
from wattpace.machine.sensors.base import Sensor
from wattpace.machine.sensors.counters import ModelSensor, RaplSensor
from wattpace.machine.sensors.meter import Meter, polled
from wattpace.machine.sensors.nvml import GpuSensor
from wattpace.machine.sensors.sum import Sum
from wattpace.sources import WATTS, is_source, open_source

_KINDS = ("rapl", "hwmon", "nvml", "redfish", "model", "command", "file", "https?")
_PLUS = re.compile(rf"\+(?=(?:{'|'.join(_KINDS)})(?:$|[:+]))")
_OTHER_WAYS = (
    "name a meter with --sensor redfish:https://BMC or --sensor 'command:PROGRAM', "
    "or estimate with --sensor model --idle 20W --peak 120W"
)
_GLANCE_S = 0.25
_PATIENCE_S = 3.0


@dataclass(frozen=True)
class SensorOptions:
    """What the user said about measuring power."""

    specs: Sequence[str] = ()
    """Sensors to add up. None at all means the best real one."""
    idle_w: float | None = None
    peak_w: float | None = None
    lag_s: float | None = None
    interval_s: float = 1.0
    environment: Mapping[str, str] = field(default_factory=dict)
    """The job's, which names its GPUs and any Redfish login."""


def open_sensor(options: SensorOptions, grant: Grant) -> Sensor:
    """The sensor that the options ask for. The caller closes it."""
    specs = [part for spec in options.specs for part in _PLUS.split(spec)]
    if "model" not in specs and (options.idle_w, options.peak_w) != (None, None):
        raise InputError("--idle and --peak describe the model sensor: add --sensor model")
    kinds = [spec.partition(":")[0] for spec in specs]
    if len(set(specs)) < len(specs) or kinds.count("rapl") + kinds.count("model") > 1:
        raise InputError(
            f"--sensor is {'+'.join(specs)!r}, which counts some watts twice: drop one"
        )
    if not specs:
        return _best_real_sensor(options, grant)
    with ExitStack() as opened:
        parts = []
        for spec in specs:
            parts.append(_open_one(spec, options, grant))
            opened.callback(parts[-1].close)
        opened.pop_all()
    return parts[0] if len(parts) == 1 else Sum(parts)


def _best_real_sensor(options: SensorOptions, grant: Grant) -> Sensor:
    specs = ["rapl", f"hwmon:{hwmon.WHOLE_MACHINE_METER}"]
    # Where RAPL only lacks privilege, a GPU's meter would quietly change what the cap covers.
    needs_root = bool(read_zones(grant.root))
    for spec in specs if needs_root else [*specs, "nvml", "hwmon"]:
        with suppress(MachineError, InputError):
            return _open_one(spec, options, grant)
    if needs_root:
        raise MachineError(f"only root may read RAPL's counters: run under sudo, {_OTHER_WAYS}")
    raise MachineError(
        f"no power sensor can be read here (`wattpace doctor` says why): {_OTHER_WAYS}"
    )


def _open_one(spec: str, options: SensorOptions, grant: Grant) -> Sensor:
    kind, _, detail = spec.partition(":")
    # Several polls in an interval, so that one of them starts after a change of setting.
    period_s = options.interval_s / 2
    if kind == "rapl":
        return RaplSensor.open(grant.root, detail, grant.metered_packages)
    if kind == "hwmon":
        return hwmon.choose_channel(grant.root, detail).open(period_s, options.lag_s)
    if spec == "nvml":
        return Sum([GpuSensor(gpu) for gpu in job_gpus(options.environment)], spec)
    if kind == "redfish" and detail:
        from wattpace.machine.sensors.redfish import (
            RedfishClient,  # its HTTP library is slow to import
        )

        client = RedfishClient.from_environment(detail, options.environment)
        return polled([client.meter()], options.interval_s, options.lag_s)
    if is_source(spec):
        source = open_source(spec, "--sensor", WATTS, options.environment)
        meter = "the command's meter" if kind == "command" else source.label
        covers = f"all that {meter} measures"
        return polled([Meter(kind, covers, source.read, source.close)], period_s, options.lag_s)
    if spec == "model":
        if options.idle_w is None or options.peak_w is None:
            raise InputError("--sensor model needs both ends, as in --idle 20W --peak 120W")
        return ModelSensor(options.idle_w, options.peak_w)
    raise InputError(
        f"--sensor is {kind!r}: give rapl, hwmon, nvml, redfish:URL, command:PROGRAM or model"
    )


def first_reading(sensor: Sensor, below_w: float = float("inf")) -> float:
    """The first reading below `below_w`, or the lowest of a few seconds."""
    deadline_s = time.monotonic() + _PATIENCE_S
    lowest_w = None
    sensor.sample()
    while lowest_w is None or lowest_w >= below_w:
        if time.monotonic() > deadline_s and not sensor.is_starting:
            break
        time.sleep(_GLANCE_S)
        if (watts := sensor.sample().watts) is not None:
            lowest_w = min(watts, lowest_w or watts)
    if lowest_w is None:
        raise MachineError(
            f"the sensor {sensor.name} cannot be used: {sensor.problem}. Mend it, or {_OTHER_WAYS}"
        )
    return lowest_w
