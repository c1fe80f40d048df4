"""One job from launch to results."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wattpace.errors import InputError
from wattpace.files.results import ResultsFolder
from wattpace.files.state import only_we_can_change
from wattpace.governor import record
from wattpace.governor.governor import RAPL_POLICY, Governor, TunerOptions
from wattpace.governor.job import Job, check_command, with_full_width
from wattpace.governor.memory import JobMemory, default_name
from wattpace.governor.signals import SignalRelay
from wattpace.governor.user import User, files_as
from wattpace.machine import gpu
from wattpace.machine.controls import CPU_KNOBS, Controls, take_controls
from wattpace.machine.grant import Grant
from wattpace.machine.progress import Choice, ProgressMeter
from wattpace.machine.reported import Reports
from wattpace.machine.sensors.base import Sensor
from wattpace.machine.sensors.choice import SensorOptions, open_sensor
from wattpace.tuner import DEFAULT_POLICY, Tuner

_WIDE_START_S = 5.0
_MOST_NOTES = 50


@dataclass(frozen=True)
class RunOptions:
    """What the user asked of `run`."""

    command: Sequence[str]
    environment: Mapping[str, str]
    cap_w: float = math.inf
    observe: bool = False
    sensor: SensorOptions = field(default_factory=SensorOptions)
    tuner: TunerOptions = field(default_factory=TunerOptions)
    knobs: Sequence[str] = CPU_KNOBS
    progress: Choice = "auto"
    root: Path = Path("/")
    exclusive: bool = False
    state_dir: Path | None = None
    out: Path | None = None
    name: str | None = None
    remember: bool = True
    widen: bool = True

    @property
    def policy(self) -> str:
        """The policy's name as results give it."""
        return "observe" if self.observe else self.tuner.policy or DEFAULT_POLICY

    @property
    def tunes(self) -> bool:
        """Whether a tuner turns any knob."""
        return not self.observe and self.policy != RAPL_POLICY


class Notes:
    """Tells the user each thing once, as it happens, and keeps it for the summary."""

    def __init__(self) -> None:
        self.said: list[str] = []

    def __call__(self, note: str) -> None:
        if note not in self.said and len(self.said) < _MOST_NOTES:
            self.said.append(note)
            with suppress(OSError):  # a closed terminal must not end the governing
                print(f"wattpace: {note}", file=sys.stderr, flush=True)


def run_job(
    options: RunOptions, on_start: Callable[[Governor], None] = lambda _: None
) -> dict[str, Any]:
    """Govern the job to its end, and return the summary. Call it on the main thread.

    `on_start` gets the governor before the job begins, for callers that will change its cap.
    """
    check_command(options.command, options.environment)
    if options.tunes:
        _check_policy(options.tuner)
    grant = Grant.of_this_process(options.root, exclusive=options.exclusive)
    notes = Notes()
    with ExitStack() as outer:
        sensor = outer.enter_context(closing(open_sensor(options.sensor, grant)))
        run = _Run(options, grant, sensor, notes, outer)
        with ExitStack() as inner:
            controls = inner.enter_context(_take_controls(options, grant, sensor, notes))
            summary = run.govern(controls, inner, on_start)
        run.finish(summary)
    return summary


def _check_policy(options: TunerOptions) -> None:
    try:
        Tuner({"knob": [0]}, 1.0, policy=options.policy, seed=options.seed, **options.extra)
    except InputError as error:
        also = f", {RAPL_POLICY}" if str(error).startswith("policy is") else ""
        raise InputError(f"{error}{also}") from None


def _take_controls(
    options: RunOptions, grant: Grant, sensor: Sensor, notes: Notes
) -> AbstractContextManager[Controls]:
    names = options.knobs if options.tunes else ()
    gpus = gpu.job_gpus(options.environment) if set(names) & set(gpu.GPU_KNOBS) else []
    backstop = not options.observe and sensor.covers_cpus
    return take_controls(grant, options.state_dir, notes, names=names, gpus=gpus, backstop=backstop)


class _Run:
    """What outlasts the knobs: the signals, the results folder and the memory."""

    def __init__(
        self, options: RunOptions, grant: Grant, sensor: Sensor, notes: Notes, stack: ExitStack
    ) -> None:
        self._options, self._grant, self._sensor = options, grant, sensor
        self._notes, self._stack = notes, stack
        self._user = User.behind_sudo(options.environment)
        self._name = options.name or default_name(options.command)
        self._conditions = {"sensor": sensor.covers, "progress": options.progress}
        self._memory = None
        if options.tunes and options.remember:
            self._memory = stack.enter_context(closing(JobMemory(options.state_dir)))
        stamp = time.strftime("%Y%m%d-%H%M%S")
        self._out = (options.out or Path(f"wattpace-run-{stamp}-{os.getpid()}")).absolute()
        self._writer = self._choose_writer()

    def govern(
        self, controls: Controls, stack: ExitStack, on_start: Callable[[Governor], None]
    ) -> dict[str, Any]:
        options, sensor = self._options, self._sensor
        tuner_options = replace(options.tuner, memory=self._recall())
        # A cap given to --observe is only counted against.
        cap_w = math.inf if options.observe else options.cap_w
        governor = Governor(controls, sensor, cap_w, tuner_options, self._notes)
        log = self._open_record(list(controls.knobs))
        if options.tunes and "cpu_quota" in options.knobs and "cpu_quota" not in controls.knobs:
            self._notes("there is no CPU quota, as no cgroup may be made: see `wattpace doctor`")
        job, meter = self._launch(controls, stack)
        controls.apply(governor.tuner.ask(), wide=True)
        on_start(governor)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        job.release()
        try:
            governor.run(
                meter,
                job.wait_until,
                lambda tick, cap_w, status: log.add(
                    tick, options.cap_w if options.observe else cap_w, status
                ),
                interval_s=options.sensor.interval_s,
                wide_s=_WIDE_START_S,
            )
        except Exception as error:
            # Whatever broke, the job is not to be lost or let off its cap.
            self._notes(f"governing stopped, and a safe setting is held to the end: {error!r}")
            controls.hold_safe()
        self._learned = governor.tuner.memory()
        return {
            "command": list(options.command),
            "name": self._name,
            "started": started,
            "exit_status": job.wait(),
            "policy": options.policy,
            "remembered": tuner_options.memory is not None,
            "cap_w": options.cap_w,
            "idle_w": governor.idle_w,
            "interval_s": options.sensor.interval_s,
            "sensor": sensor.describe(),
            "progress": meter.describe(),
            "backstop": governor.has_backstop,
            "knobs": controls.knobs,
            **log.totals(),
            "notes": self._notes.said,
            "folder": str(self._out),
        }

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Store the results. By now a failure must not hide the job's own status."""
        try:
            with files_as(self._writer):
                ResultsFolder(self._out).write_summary("run", summary)
            if self._memory and self._learned["learned"]:
                command = self._options.command
                self._memory.remember(self._name, command, self._conditions, self._learned)
        except (OSError, InputError) as error:
            self._notes(f"not all was saved: {error}")

    def _launch(self, controls: Controls, stack: ExitStack) -> tuple[Job, ProgressMeter]:
        options = self._options
        environment = {**options.environment, **(self._user.environment if self._user else {})}
        environment.pop("WATTPACE_REDFISH_PASSWORD", None)
        if options.tunes and options.widen:
            environment = with_full_width(environment, self._grant.width)
        relay = self._stack.enter_context(closing(SignalRelay()))
        reports = stack.enter_context(closing(Reports()))
        job = Job(options.command, environment, self._user, relay, reports)
        stack.callback(job.wait)
        controls.adopt(job.pid, job.tree)
        if controls.processes is job.tree:
            job.keep_orphans(helpers=lambda: [controls.guard.pid])
        meter = ProgressMeter(
            controls.processes,
            options.progress,
            root=self._grant.root,
            threads=[job.pid],
            reports=reports,
        )
        return job, stack.enter_context(closing(meter))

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

    def _choose_writer(self) -> User | None:
        """The invoking user, so that no link can lead root astray. Root only where none could."""
        nearest = next(path for path in (self._out, *self._out.parents) if os.path.lexists(path))
        with files_as(self._user):
            user_may_write = os.access(nearest, os.W_OK | os.X_OK, effective_ids=True)
        return None if not user_may_write and only_we_can_change(self._out) else self._user

    def _open_record(self, knobs: Sequence[str]) -> record.Record:
        try:
            with files_as(self._writer):
                table = ResultsFolder.create(self._out).table(record.TABLE, record.header(knobs))
                self._stack.enter_context(suppress(OSError))  # closing retries any failed row
                add_row = self._stack.enter_context(table)
        except OSError as error:
            raise InputError(
                f"cannot write in {self._out}: {error.strerror}. Name another folder with --out"
            ) from error

        def add_row_or_note(row: Iterable[object]) -> None:
            try:
                add_row(row)
            except OSError as error:
                self._notes(f"rows are missing from {self._out}: {error.strerror}")

        return record.Record(knobs, add_row_or_note)
