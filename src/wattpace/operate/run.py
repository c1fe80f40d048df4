"""One job from launch to results."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wattpace.errors import InputError
from wattpace.governor.cap_control import CapControl
from wattpace.governor.governor import RAPL_POLICY, Governor, TunerOptions
from wattpace.governor.live import Tick
from wattpace.job.launch import prepare_job, put_under
from wattpace.job.process import check_command
from wattpace.job.signals import SignalRelay
from wattpace.job.user import User, files_as
from wattpace.machine.grant import Grant
from wattpace.machine.knobs.controls import CPU_KNOBS, Controls
from wattpace.machine.sensors.base import Sensor
from wattpace.machine.sensors.choice import open_sensor
from wattpace.notes import Notes
from wattpace.operate.hardware import Hardware
from wattpace.operate.monitor import Monitor, Snapshot, Watcher
from wattpace.operate.record import RunFolder
from wattpace.operate.remembered import JobMemory, default_name
from wattpace.tuner import DEFAULT_POLICY, Status, Tuner

_WIDE_START_S = 5.0


@dataclass(frozen=True)
class RunOptions:
    """What the user asked of `run`."""

    command: Sequence[str]
    hardware: Hardware
    cap_w: float = math.inf
    observe: bool = False
    tuner: TunerOptions = field(default_factory=TunerOptions)
    out: Path | None = None
    name: str | None = None
    remember: bool = True
    widen: bool = True
    control: Path | None = None
    watchers: Sequence[Watcher] = ()

    @property
    def environment(self) -> Mapping[str, str]:
        """The environment that wattpace was given."""
        return self.hardware.sensor.environment

    @property
    def policy(self) -> str:
        """The policy's name as results give it."""
        return "observe" if self.observe else self.tuner.policy or DEFAULT_POLICY

    @property
    def tunes(self) -> bool:
        """Whether a tuner turns any knob."""
        return not self.observe and self.policy != RAPL_POLICY


def run_job(options: RunOptions) -> dict[str, Any]:
    """Govern the job to its end, and return the summary. Call it on the main thread."""
    check_command(options.command, options.environment)
    if options.tunes:
        _check_policy(options.tuner)
    grant = options.hardware.own_grant()
    notes = Notes()
    with ExitStack() as outer:
        sensor = outer.enter_context(closing(open_sensor(options.hardware.sensor, grant)))
        run = _Run(options, grant, sensor, notes, outer)
        with ExitStack() as inner:
            controls = inner.enter_context(
                options.hardware.controls(
                    grant,
                    notes,
                    backstop=not options.observe and sensor.covers_cpus,
                    usual=CPU_KNOBS if options.tunes else (),
                )
            )
            summary = run.govern(controls, inner)
        run.finish(summary)
    return summary


def _check_policy(options: TunerOptions) -> None:
    try:
        options.check()
    except InputError as error:
        also = f", {RAPL_POLICY}" if str(error).startswith("policy is") else ""
        raise InputError(f"{error}{also}") from None


class _Run:
    """What outlasts the knobs: the signals, the results folder and the memory."""

    def __init__(
        self, options: RunOptions, grant: Grant, sensor: Sensor, notes: Notes, stack: ExitStack
    ) -> None:
        self._options, self._grant, self._sensor = options, grant, sensor
        self._notes, self._stack = notes, stack
        self._user = User.behind_sudo(options.environment)
        self._name = options.name or default_name(options.command)
        self._conditions = {"sensor": sensor.covers, "progress": options.hardware.progress}
        self._memory = None
        if options.tunes and options.remember:
            self._memory = stack.enter_context(closing(JobMemory(options.hardware.state_dir)))
        self._learned: Mapping[str, Any] = {}
        default_out = Path(f"wattpace-run-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
        self._folder = RunFolder(options.out or default_out, self._user, notes)

    def govern(self, controls: Controls, stack: ExitStack) -> dict[str, Any]:
        """Run the job, with `stack` holding what ends with it, and return the summary."""
        options, hardware, sensor = self._options, self._options.hardware, self._sensor
        tuner_options = replace(options.tuner, memory=self._recall())
        cap_w = math.inf if options.observe else options.cap_w
        governor = Governor(controls, sensor, cap_w, tuner_options, self._notes)
        record = stack.enter_context(self._folder.record(list(controls.knobs), sensor.estimated))
        if not hardware.sensor.specs and not options.observe:
            self._notes(f"the cap covers {sensor.covers}")
        if options.tunes and not hardware.knobs and "cpu_quota" not in controls.knobs:
            self._notes("there is no CPU quota, as no cgroup may be made: see `wattpace doctor`")
        relay = self._stack.enter_context(closing(SignalRelay()))
        width = self._grant.width if options.tunes and options.widen else None
        job, reports = prepare_job(options.command, options.environment, relay, stack, width)
        meter = stack.enter_context(closing(put_under(controls, job, reports, hardware.progress)))
        wait_until: Callable[[float], bool] = job.wait_until
        if options.control:
            with files_as(self._user):
                control = stack.enter_context(closing(CapControl(options.control, cap_w)))
            wait_until = control.waiting(job.wait_until, governor.heed)

        monitor = Monitor("run", self._name, hardware.state_dir, options.watchers)
        stack.callback(monitor.close)

        def on_tick(tick: Tick, cap_w: float, status: Status) -> None:
            # A cap given to --observe is only counted against.
            cap_w = options.cap_w if options.observe else cap_w
            record.add(tick, cap_w, status)
            monitor.show(Snapshot.of(tick, cap_w, status, record, sensor, meter))

        controls.apply(governor.tuner.ask(), wide=True)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        job.release()
        interval_s = hardware.sensor.interval_s
        try:
            governor.run(meter, wait_until, on_tick, interval_s=interval_s, wide_s=_WIDE_START_S)
            self._learned = governor.tuner.memory()
        except Exception as error:
            # Whatever broke, the job is not to be lost or let off its cap.
            self._notes(f"governing stopped, and a safe setting is held to the end: {error!r}")
            controls.hold_safe()
        return {
            "command": list(options.command),
            "name": self._name,
            "started": started,
            "exit_status": job.wait(),
            "policy": options.policy,
            "cap_w": options.cap_w,
            "interval_s": interval_s,
            "progress": meter.describe(),
            **governor.describe(),
            **record.totals(),
            "notes": self._notes.said,
            "folder": str(self._folder.path),
        }

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Store the results. By now a failure must not hide the job's own status."""
        if self._memory and self._learned.get("learned"):
            try:
                command = self._options.command
                self._memory.remember(self._name, command, self._conditions, self._learned)
            except InputError as error:
                self._notes(f"the job is not remembered: {error}")
        self._folder.write_summary(summary)

    def _recall(self) -> Mapping[str, Any] | None:
        try:
            job = self._memory.recall(self._name) if self._memory else None
            if job is None or job.conditions != self._conditions:
                return None
            Tuner({"knob": [0]}, 1.0, memory=job.memory)  # refuses a form that it cannot read
        except InputError as error:
            self._notes(f"the job starts afresh and is not remembered: {error}")
            self._memory = None
            return None
        return job.memory
