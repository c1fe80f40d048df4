"""`wattpace run`."""

import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from wattpace.cli.server.goal_options import NO_GOAL, GoalFlags
from wattpace.cli.server.governing_options import (
    NO_MACHINE,
    NO_TUNING,
    NO_VIEW,
    MachineFlags,
    TuningFlags,
    ViewFlags,
    use_one_thread,
)
from wattpace.cli.server.machine_options import StateDir
from wattpace.errors import InputError
from wattpace.units import parse_watts

_MEANS = {
    "cpu_quota": "a CPU quota",
    "pause": "pausing",
    "cpu_ghz": "frequency",
    "rapl": "RAPL",
    "gpu_watts": "power limits",
}


def run(
    *command: str,
    cap: str | None = None,
    observe: bool = False,
    goals: GoalFlags = NO_GOAL,
    tuning: TuningFlags = NO_TUNING,
    hardware: MachineFlags = NO_MACHINE,
    view: ViewFlags = NO_VIEW,
    name: str | None = None,
    no_memory: bool = False,
    plain_env: bool = False,
    control: Path | None = None,
    out: Path | None = None,
    state_dir: StateDir = None,
) -> int:
    """Govern a real job under a power cap, as in: wattpace run --cap 80W -- make -j

    Args:
        command: The job, after --. It keeps its input, output, signals and exit status.
        cap: The watts to stay below, such as 80W.
        observe: Only measure, and write no knob. A cap is then optional, and only counted against.
        name: What to remember the job as. Default: made from the command and the folder.
        no_memory: Neither use nor keep what was learned about the job.
        plain_env: Do not tell the JVM, OpenMP, Go and others how many CPUs there are.
        control: Make a socket here through which `rack agent` and others change the cap.
        out: The results folder. Default: wattpace-run-DATE-TIME-PID.
    """
    use_one_thread()
    from wattpace.operate.run import RunOptions, run_job

    if cap is None and (control or not (observe or goals != NO_GOAL)):
        other_ways = "" if control else ", a goal such as --slowdown 5%, or only --observe"
        raise InputError(f"--cap is missing: give one such as --cap 80W{other_ways}")
    if (observe and (tuning.policy or tuning.window or control or goals != NO_GOAL)) or (
        (observe or tuning.policy == "rapl") and (hardware.knobs or tuning.risk is not None)
    ):
        raise InputError("--observe and --policy rapl tune nothing: drop the options for tuning")
    chosen = hardware.chosen(state_dir, tuning.interval_s)
    with (
        goals.opened(tuning.interval_s, has_cap=cap is not None) as (goal, feed),
        view.watchers() as watchers,
    ):
        summary = run_job(
            RunOptions(
                command,
                chosen,
                cap_w=math.inf if cap is None else parse_watts(cap, "--cap"),
                cap_feed=feed,
                observe=observe,
                tuning=tuning.chosen(goal),
                out=out,
                name=name,
                remember=not no_memory,
                widen=not plain_env,
                control=control,
                watchers=watchers,
            )
        )
    return print_summary(summary)


def print_summary(summary: Mapping[str, Any]) -> int:
    """Tell how the run went, on standard error, and return its exit status."""
    with suppress(OSError):
        print(*_in_words(summary), sep="\n", file=sys.stderr, flush=True)
    return int(summary["exit_status"])


def _goal_in_words(goal: Mapping[str, Any]) -> dict[str, str]:
    if "latency_s" in goal:
        return {
            "latency": "over {latency_s:g} s in {misses} of {readings} readings".format_map(goal)
        }
    if not goal.get("knob"):
        return {}
    return {
        "saved": "{saved_j:,.0f} J, for {slowdown_pct:.1f}% more time (estimated)".format_map(goal),
        "baseline": "{baseline_s:.0f} s of this run with {knob} at its top".format_map(goal),
    }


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
        if summary["unmetered_s"] >= summary["interval_s"]:
            lines["cap"] += " and unknown for {unmetered_s:.0f} s".format_map(summary)
        if (unmet_s := summary["status_s"].get("cap_unmet", 0)) >= summary["interval_s"]:
            lines["cap"] += f"; it could not be met for {unmet_s:.0f} s"
    held = [f"{_MEANS[means]} for {held_s:.0f} s" for means, held_s in summary["held_s"].items()]
    if held:
        lines["held by"] = ", ".join(held)
    lines |= _goal_in_words(summary.get("goal", {}))
    if setting := summary["last_setting"]:
        lines["setting"] = " ".join(f"{knob}={value:g}" for knob, value in setting.items())
    fallback = " (a fallback: it counts spinning as work)" if progress["fallback"] else ""
    lines["progress"] = progress["source"] + fallback
    if summary["folder"]:
        lines["results"] = summary["folder"]
    title = "wattpace: {name} ended with status {exit_status} after {duration_s:.1f} s"
    return [title.format_map(summary), *(f"  {key:9}{text}" for key, text in lines.items())]
