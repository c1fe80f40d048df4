"""`wattpace run`."""

import math
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from wattpace.cli.machine_options import Root, StateDir
from wattpace.errors import InputError
from wattpace.machine.progress import Choice
from wattpace.units import parse_seconds, parse_watts

_INTERVALS_S = (0.1, 60.0)
_SENSOR_HELP = (
    "rapl, hwmon, nvml, redfish:URL, command:PROGRAM or model. Join several with + to add them "
    "up. Default: the best real one."
)
_KNOBS_HELP = (
    "The knobs to turn, with commas between. Default: cpu_ghz, uncore_ghz, smt, sockets, cores "
    "and cpu_quota. gpu_watts, gpu_mhz and gpu_memory_mhz are turned only if named."
)


def run(
    *command: str,
    cap: str | None = None,
    observe: bool = False,
    policy: str | None = None,
    risk: float | None = None,
    sensor: Annotated[list[str] | None, Parameter(json_list=False, help=_SENSOR_HELP)] = None,
    idle: str | None = None,
    peak: str | None = None,
    sensor_lag: str | None = None,
    progress: Choice = "auto",
    knobs: Annotated[str | None, Parameter(help=_KNOBS_HELP)] = None,
    exclusive: bool = False,
    interval: str = "1s",
    name: str | None = None,
    no_memory: bool = False,
    plain_env: bool = False,
    control: Path | None = None,
    seed: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    out: Path | None = None,
    root: Root = Path("/"),
    state_dir: StateDir = None,
) -> int:
    """Govern a real job under a power cap, as in: wattpace run --cap 80W -- make -j

    Args:
        command: The job, after --. It keeps its input, output, signals and exit status.
        cap: The watts to stay below, such as 80W.
        observe: Only measure, and write no knob. A cap is then optional, and only counted against.
        policy: In place of the default: scope, scope-no, stageopt, bo, static, or rapl alone.
        risk: Above 1 the default policy is faster and breaks the cap more, below 1 the reverse.
        idle: For --sensor model, the machine's watts when idle.
        peak: For --sensor model, its watts with every CPU busy.
        sensor_lag: How long a hwmon, Redfish or command meter takes to show a change in full.
        progress: The measure of work. auto: the job's own count, else instructions, else CPU time.
        exclusive: The job owns the machine, so frequencies and RAPL limits may be written.
        interval: The time between readings.
        name: What to remember the job as. Default: made from the command and the folder.
        no_memory: Neither use nor keep what was learned about the job.
        plain_env: Do not tell the JVM, OpenMP, Go and others how many CPUs there are.
        control: Make a socket here through which `rack agent` and others change the cap.
        seed: The seed for the policy's random choices.
        out: The results folder. Default: wattpace-run-DATE-TIME-PID.
    """
    # numpy would otherwise start a thread on every CPU. The job's environment is not touched.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from wattpace.governor.governor import TunerOptions
    from wattpace.governor.job import inherited_environment
    from wattpace.governor.run import RunOptions, run_job
    from wattpace.machine.sensors.choice import SensorOptions

    if cap is None and not observe:
        raise InputError("--cap is missing: give one such as --cap 80W, or only --observe")
    if (observe and (policy or control)) or (
        (observe or policy == "rapl") and (knobs or risk is not None)
    ):
        raise InputError("--observe and --policy rapl tune nothing: drop the options for tuning")
    interval_s = parse_seconds(interval, "--interval")
    if not _INTERVALS_S[0] <= interval_s <= _INTERVALS_S[1]:
        raise InputError(f"--interval is {interval!r}: give one from 100ms to 60s")
    environment = inherited_environment()
    sensors = SensorOptions(
        specs=sensor or (),
        idle_w=None if idle is None else parse_watts(idle, "--idle", zero_allowed=True),
        peak_w=None if peak is None else parse_watts(peak, "--peak"),
        lag_s=parse_seconds(sensor_lag, "--sensor-lag", zero_allowed=True) if sensor_lag else None,
        interval_s=interval_s,
        environment=environment,
    )
    summary = run_job(
        RunOptions(
            command,
            environment,
            cap_w=math.inf if cap is None else parse_watts(cap, "--cap"),
            observe=observe,
            sensor=sensors,
            tuner=TunerOptions(policy, seed, extra={"risk": risk}),
            knobs=knobs.replace(",", " ").split() if knobs else (),
            progress=progress,
            root=root,
            exclusive=exclusive,
            state_dir=state_dir,
            out=out,
            name=name,
            remember=not no_memory,
            widen=not plain_env,
            control=control,
        )
    )
    with suppress(OSError):
        print(*_in_words(summary), sep="\n", file=sys.stderr, flush=True)
    return int(summary["exit_status"])


def _in_words(summary: Mapping[str, Any]) -> list[str]:
    sensor, progress = summary["sensor"], summary["progress"]
    label = " (estimated)" if sensor["estimated"] else ""
    power = "no reading" if summary["duration_s"] >= summary["interval_s"] else "too short to tell"
    if summary["peak_w"] is not None:
        power = "mean {mean_w:.1f} W, peak {peak_w:.1f} W, {energy_j:,.0f} J".format_map(summary)
        power += label
        if summary["unmetered_s"] >= summary["interval_s"]:
            power += ", with no reading for {unmetered_s:.0f} s".format_map(summary)
    lines = {"power": power, "covers": sensor["covers"]}
    if math.isfinite(summary["cap_w"]):
        lines["cap"] = "{cap_w:g} W, broken for {over_cap_s:.0f} s".format_map(summary)
        lines["cap"] += ", with a RAPL limit underneath" if summary["backstop"] else ""
        if (unmet_s := summary["status_s"].get("cap_unmet", 0)) >= summary["interval_s"]:
            lines["cap"] += f"; it could not be met for {unmet_s:.0f} s"
    if setting := summary["last_setting"]:
        lines["setting"] = " ".join(f"{knob}={value:g}" for knob, value in setting.items())
    fallback = " (a fallback: it counts spinning as work)" if progress["fallback"] else ""
    lines |= {"progress": progress["source"] + fallback, "results": summary["folder"]}
    title = "wattpace: {name} ended with status {exit_status} after {duration_s:.1f} s"
    return [title.format_map(summary), *(f"  {key:9}{text}" for key, text in lines.items())]
