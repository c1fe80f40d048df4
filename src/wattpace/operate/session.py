"""What `run`, `daemon` and `cluster` share: the record, the views, the summary and the crash."""

import os
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from wattpace.governor.cap import Cap
from wattpace.governor.cap_control import CapControl
from wattpace.governor.governor import Tuning
from wattpace.governor.live import Progress
from wattpace.governor.loop import Step
from wattpace.job.process import Job
from wattpace.job.user import User
from wattpace.machine.progress.meter import describe_source
from wattpace.machine.sensors.base import Sensor
from wattpace.notes import Log, Notes
from wattpace.operate.monitor import WAITING, Monitor, Snapshot, Watcher
from wattpace.operate.record import Record, RunFolder
from wattpace.tuner import DEFAULT_POLICY


class Governing(Protocol):
    """What a session needs of a `Governor`, or of a circuit's head."""

    tuning: Tuning
    idle_w: float

    @property
    def sensor(self) -> Sensor: ...
    @property
    def knobs(self) -> dict[str, list[float]]: ...
    @property
    def window_s(self) -> float: ...
    def describe(self) -> dict[str, object]: ...
    def hold_safe(self) -> None: ...


class Session:
    """One governed subject under one name and cap, until `stack` closes."""

    def __init__(
        self,
        kind: str,
        name: str,
        cap: Cap,
        notify: Notes | Log,
        *,
        state_dir: Path | None,
        watchers: Sequence[Watcher],
        folder: RunFolder | None = None,
        stack: ExitStack,
    ) -> None:
        self.name, self.cap, self.notify = name, cap, notify
        self._folder, self._stack = folder, stack
        self._monitor = stack.enter_context(closing(Monitor(kind, name, state_dir, watchers)))
        self._control: CapControl | None = None
        self._facts: dict[str, object] = {}

    def listen(self, path: Path, owner: User | None = None) -> None:
        """Let other processes change the cap through a socket."""
        self._control = self._stack.enter_context(closing(CapControl(path, self.cap, owner)))

    def begin(self, governor: Governing) -> None:
        """Start a new record. A results folder that cannot be written comes out here."""
        self._governor = governor
        self._record = Record(list(governor.knobs), governor.window_s, governor.idle_w)
        if self._folder:
            self._stack.enter_context(self._folder.keeping(self._record, governor.sensor.estimated))
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self._facts = {"name": self.name, "started": started, "cap_w": self.cap.now_w()}

    def follow(
        self,
        steps: Iterable[Step],
        progress: Progress,
        job: Job | None = None,
        more: Callable[[], Mapping[str, Any]] = dict,
    ) -> bool:
        """Record and show each step, and tell whether governing lasted to the end.

        If it fails, a safe level is held: to the end of `job`, or else by the guard, and this
        process exits. `more` gives further fields of each `Snapshot`.
        """
        governor, record = self._governor, self._record
        try:
            for step in steps:
                record.add(step)
                # The views give the cap that holds from now on.
                cap_w = self.cap.now_w()
                snapshot = Snapshot.of(step, cap_w, record, governor.sensor.estimated, progress)
                self._monitor.show(replace(snapshot, **more()))
        except Exception:
            self.notify(f"governing stopped, and a safe level is held:\n{traceback.format_exc()}")
            if self._control:
                self._control.close()  # it would accept caps that nothing heeds
            if job is None:
                os._exit(1)  # unwinding would restore the knobs
            governor.hold_safe()
            return False
        finally:
            self._facts |= {"progress": describe_source(progress.source), **governor.describe()}
        return True

    def show_waiting(self) -> None:
        """Keep the views up to date while there is nothing to govern."""
        self._monitor.show(Snapshot(WAITING, self.cap.now_w()))

    def finish(self, command: Sequence[str], exit_status: int, **more: object) -> dict[str, Any]:
        """The summary, which also goes in the results folder. Call it once the knobs are back."""
        summary = {
            "command": list(command),
            "exit_status": exit_status,
            "policy": self._governor.tuning.policy or DEFAULT_POLICY,
            **self._facts,
            **self._record.totals(),
            "notes": list(self.notify.said),
            "folder": self._folder and str(self._folder.path),
            **more,
        }
        if self._folder:
            self._folder.write_summary(summary)
        return summary
