"""What a machine offers and lacks, found without writing anything."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from wattpace.errors import WattpaceError
from wattpace.machine import gpu, sysfs
from wattpace.machine.cgroup import Cgroup
from wattpace.machine.grant import Grant
from wattpace.machine.knobs import frequency
from wattpace.machine.knobs.backstop import find_limits
from wattpace.machine.knobs.placement import placement_knobs, quota_shares
from wattpace.machine.progress.perf import PerfCounter, instruction_events
from wattpace.machine.rapl import Zone, read_zones
from wattpace.machine.sensors import hwmon
from wattpace.machine.sensors.choice import SensorOptions, open_sensor

_UNDER_SUDO = "only root may write it: run under sudo"


def survey(root: Path) -> dict[str, Any]:
    """The facts that `wattpace doctor --json` prints. `lacks` maps each gap to its remedy."""
    grant = Grant.of_this_process(root)
    machine, lacks = grant.machine, dict[str, str]()
    return {
        "cpus": len(machine.cpus),
        "cores": sum(map(len, machine.packages.values())),
        "sockets": len(machine.packages),
        "online": sysfs.format_cpus(machine.cpus),
        "granted": sysfs.format_cpus(grant.cpus),
        "whole_packages": grant.packages,
        "knobs": _knobs(grant, lacks),
        "sensors": _sensors(grant, lacks),
        "backstop": _has_backstop(grant, lacks),
        "progress": _progress(grant.root, lacks),
        "cpufreq": _cpufreq(grant.root),
        "uncore": [_uncore(folder) for folder in frequency.uncore_folders(grant.root)],
        "rapl_zones": [_zone(zone) for zone in read_zones(grant.root)],
        "lacks": lacks,
    }


def _knobs(grant: Grant, lacks: dict[str, str]) -> dict[str, list[float]]:
    """The knobs of a job that owns the machine."""
    root, machine = grant.root, grant.machine
    knobs: dict[str, list[float]] = {}
    pinned = "its lower limit equals its upper limit: lower the minimum"
    shared = {
        "cpu_ghz": frequency.cpu_knob(root, machine.cpus),
        "uncore_ghz": frequency.uncore_knob(root, machine.packages),
    }
    absent = {
        "cpu_ghz": pinned
        if frequency.cpufreq_policies(root)
        else "there is no cpufreq: on bare metal, give the OS control of P-states in the firmware",
        "uncore_ghz": pinned
        if frequency.uncore_folders(root)
        else "on a bare-metal Intel server, try `sudo modprobe intel_uncore_frequency`",
    }
    for name, knob in shared.items():
        if knob is None:
            lacks[name] = absent[name]
            continue
        knobs[name] = knob.values
        if not all(os.access(target, os.W_OK) for target in knob.writes(knob.values[0])):
            lacks[name] = _UNDER_SUDO
        elif not grant.packages:
            lacks[name] = (
                "no whole package is granted: pass --exclusive if the job owns the machine"
            )
    knobs |= placement_knobs(machine if machine.packages else grant.topology)
    if "cpu" in Cgroup.of_process().child("").folders:
        knobs["cpu_quota"] = quota_shares(len(machine.cpus))
    else:
        lacks["cpu_quota"] = (
            "no cgroup with the cpu controller may be made here: run under sudo, or under "
            "`systemd-run --scope -p Delegate=yes` (with --user if not root)"
        )
    with suppress(WattpaceError):
        gpus = gpu.job_gpus(os.environ)
        for name in gpu.GPU_KNOBS:
            with suppress(WattpaceError):
                knobs[name] = gpu.gpu_knob(name, gpus).values
    return knobs


def _sensors(grant: Grant, lacks: dict[str, str]) -> list[dict[str, object]]:
    found = []
    for spec in _sensor_specs(grant.root):
        try:
            with closing(open_sensor(SensorOptions([spec], environment=os.environ), grant)) as one:
                found.append(one.describe())
        except WattpaceError as error:
            lacks[spec] = str(error)
    try:
        with closing(open_sensor(SensorOptions(environment=os.environ), grant)) as best:
            default = best.name
    except WattpaceError as error:
        default, lacks["sensor"] = None, str(error).replace(" (`wattpace doctor` says why)", "")
    return [{**sensor, "default": sensor["name"] == default} for sensor in found]


def _sensor_specs(root: Path) -> Iterator[str]:
    yield "rapl"
    if any(zone.name.startswith("psys") for zone in read_zones(root)):
        yield "rapl:psys"
    yield from [channel.name for channel in hwmon.find_channels(root)] or ["hwmon"]
    yield "nvml"


def _has_backstop(grant: Grant, lacks: dict[str, str]) -> bool:
    limits = find_limits(grant.root, grant.machine.packages or [0])
    if not limits:
        lacks["backstop"] = "there is no RAPL limit, so the cap rests on the tuner's readings"
    elif not all(os.access(limit.file, os.W_OK) for limit in limits):
        lacks["backstop"] = _UNDER_SUDO
    return "backstop" not in lacks


def _progress(root: Path, lacks: dict[str, str]) -> str:
    try:
        PerfCounter([os.getpid()], instruction_events(root)).close()
    except WattpaceError as error:
        lacks["instructions"] = f"{error}. CPU time stands in, unless the job reports its progress"
        return "cpu-time"
    return "instructions"


def _cpufreq(root: Path) -> dict[str, object]:
    policies = frequency.cpufreq_policies(root)
    ranges: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for policy, cpus in policies.items():
        ends = (sysfs.read_int(policy / f"cpuinfo_{end}_freq") or 0 for end in ("min", "max"))
        ranges[tuple(ends)] |= cpus
    return {
        "driver": next((sysfs.read(policy / "scaling_driver") for policy in policies), None),
        "policies": len(policies),
        "governors": sorted({sysfs.read(policy / "scaling_governor") or "" for policy in policies}),
        "ranges": [
            {"cpus": sysfs.format_cpus(cpus), "min_khz": low, "max_khz": high}
            for (low, high), cpus in sorted(ranges.items())
        ],
    }


def _uncore(folder: Path) -> dict[str, object]:
    return {
        "dir": folder.name,
        "initial_min_khz": sysfs.read_int(folder / "initial_min_freq_khz"),
        "initial_max_khz": sysfs.read_int(folder / "initial_max_freq_khz"),
    }


def _zone(zone: Zone) -> dict[str, object]:
    counts = ("enabled", "energy_uj", "max_energy_range_uj")
    limits = ("power_limit_uw", "time_window_us", "max_power_uw")
    return {
        "id": zone.folder.name,
        "name": zone.name,
        **{name: sysfs.read_int(zone.folder / name) for name in counts},
        "constraints": [
            {"name": constraint} | {name: sysfs.read_int(prefix + name) for name in limits}
            for constraint, prefix in zone.constraints().items()
        ],
    }
