"""From `--sensor` to a working sensor."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from wattpace.errors import InputError, MachineError
from wattpace.machine.gpu import job_gpus
from wattpace.machine.grant import Grant
from wattpace.machine.sensors import hwmon
from wattpace.machine.sensors.amdgpu import AmdGpuSensor, job_amd_gpus
from wattpace.machine.sensors.base import Sensor
from wattpace.machine.sensors.counters import ModelSensor, RaplSensor
from wattpace.machine.sensors.default import OTHER_WAYS, default_sensor
from wattpace.machine.sensors.meter import Meter, polled
from wattpace.machine.sensors.nvml import GpuSensor
from wattpace.machine.sensors.sum import Sum, parts_of

_INSIDE = ("rapl", "hwmon", "nvml", "amdgpu", "model")
_OUTSIDE = ("redfish", "ipmi", "nut", "snmp", "command", "file", "http", "https")
_PLUS = re.compile(rf"\+(?=(?:{'|'.join(_INSIDE + _OUTSIDE)})(?:$|[:+]))")
_GLANCE_S = 0.25
_PATIENCE_S = 3.0


@dataclass(frozen=True)
class SensorOptions:
    """What the user said about measuring power."""

    specs: Sequence[str] = ()
    """Sensors to add up. None at all means the CPU packages and the job's GPUs."""
    idle_w: float | None = None
    peak_w: float | None = None
    lag_s: float | None = None
    interval_s: float = 1.0
    environment: Mapping[str, str] = field(default_factory=dict)
    """The job's, which names its GPUs and its logins."""


def open_sensor(options: SensorOptions, grant: Grant) -> Sensor:
    """The sensor that the options ask for. The caller closes it."""
    specs = [part for spec in options.specs for part in _PLUS.split(spec)]
    if "model" not in specs and (options.idle_w, options.peak_w) != (None, None):
        raise InputError("--idle and --peak describe the model sensor: add --sensor model")
    kinds = [spec.partition(":")[0] for spec in specs]
    if len(set(specs)) < len(specs) or kinds.count("rapl") + kinds.count("model") > 1:
        raise _twice(kinds)
    # Several polls in an interval, so that one of them starts after a change of setting.
    period_s = options.interval_s / 2
    if not specs:
        return default_sensor(grant, options.environment, period_s, options.lag_s)
    with ExitStack() as opened:
        found = []
        for spec in specs:
            found.append(_open_one(spec, options, grant))
            opened.callback(found[-1].close)
        if _overlap(found):
            raise _twice([one.name for one in found])
        opened.pop_all()
    sensors = [one for one in found if isinstance(one, Sensor)]
    if meters := [one for one in found if isinstance(one, Meter)]:
        sensors.insert(found.index(meters[0]), polled(meters, period_s, options.lag_s))
    if len(sensors) == 1:
        return sensors[0]
    total = Sum(sensors)
    if all(part.leaves_out for part in total.parts):
        total.leaves_out = "the CPUs and " * (not total.covers_cpus) + "the rest of the machine"
    return total


def _twice(names: Sequence[str]) -> InputError:
    return InputError(
        f"--sensor adds up {'+'.join(names)}, which counts some watts twice: drop one"
    )


def _overlap(found: Sequence[Sensor | Meter]) -> bool:
    """Whether one meter has been named in two ways, or the whole machine beside a part of it."""
    parts = [part for one in found for part in ([one] if isinstance(one, Meter) else parts_of(one))]
    channels = [one.channel.name if isinstance(one, AmdGpuSensor) else one.name for one in parts]
    known = [name for name in channels if name.startswith("hwmon:")]
    known += [one.covers for one in parts if one.name == "redfish"]
    inside = [one for one in found if one.name.partition(":")[0] in _INSIDE]
    wholes = [one for one in found if isinstance(one, Meter) and one.is_whole_machine]
    return len(set(known)) < len(known) or any(a is not b for a in wholes for b in inside)


def _open_one(spec: str, options: SensorOptions, grant: Grant) -> Sensor | Meter:
    kind, _, detail = spec.partition(":")
    if kind == "rapl":
        return RaplSensor.open(grant.root, detail, grant.metered_packages)
    if kind == "hwmon":
        return hwmon.choose_channel(grant.root, detail)
    if spec == "nvml":
        return _gpus([GpuSensor(gpu) for gpu in job_gpus(options.environment)])
    if spec == "amdgpu":
        if not (cards := job_amd_gpus(grant.root, options.environment)):
            raise MachineError("the job has no AMD graphics card that reports its power")
        return _gpus(cards)
    if spec == "model":
        if options.idle_w is None or options.peak_w is None:
            raise InputError("--sensor model needs both ends, as in --idle 20W --peak 120W")
        return ModelSensor(options.idle_w, options.peak_w)
    if kind in _OUTSIDE and (detail or kind != "redfish"):
        return _open_outside(spec, options.environment)
    raise InputError(
        f"--sensor is {kind[:20]!r}: give rapl, hwmon, nvml, amdgpu, redfish:URL, ipmi, nut:UPS, "
        "snmp:HOST/OID, file:PATH, command:PROGRAM, an HTTP URL or model"
    )


def _gpus(cards: Sequence[Sensor]) -> Sum:
    gpus = Sum(cards, cards[0].name)
    gpus.leaves_out = cards[0].leaves_out
    return gpus


def _open_outside(spec: str, environment: Mapping[str, str]) -> Meter:
    # Their libraries are slow to import, and most runs need none.
    kind, _, detail = spec.partition(":")
    if kind == "redfish":
        from wattpace.machine.sensors.redfish import RedfishClient

        with ExitStack() as opened:
            client = RedfishClient.from_environment(detail, environment)
            opened.callback(client.close)
            meter = client.meter()
            opened.pop_all()
        return meter
    from wattpace.machine.sensors.ipmi import open_bmc
    from wattpace.machine.sensors.wall import open_pdu, open_ups
    from wattpace.sources import WATTS, open_source

    if opener := {"ipmi": open_bmc, "nut": open_ups, "snmp": open_pdu}.get(kind):
        return opener(detail, environment)
    source = open_source(spec, "--sensor", WATTS, environment)
    what = "the command's meter" if kind == "command" else source.label
    figure = f", as {source.pick.name}" if source.pick.name else ""
    return Meter(kind, f"all that {what} measures{figure}", source.read, source.close)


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
            f"the sensor {sensor.name} cannot be used: {sensor.problem}. Mend it, or {OTHER_WAYS}"
        )
    return lowest_w
