"""A long-lived governor: a cap that changes while it runs, and what it takes up on a restart."""

import os
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from wattpace.errors import InputError, MachineError, WattpaceError
from wattpace.files.state import StateFolder
from wattpace.governor.cap_control import CapControl, Caps
from wattpace.governor.governor import Governor, TunerOptions
from wattpace.governor.live import Knobs, Progress, Tick
from wattpace.governor.schedule import Schedule
from wattpace.job.signals import StopSignals
from wattpace.machine.sensors.base import Sensor
from wattpace.notes import Log, say
from wattpace.operate.attach import Target, attach, claimed
from wattpace.operate.monitor import WAITING, Monitor, Snapshot, Watcher
from wattpace.operate.record import Record
from wattpace.operate.sockets import DAEMONS, socket_path
from wattpace.tuner import Status

_SAVE_EVERY_S = 10.0
_SETTING_KEEPS_S = 120.0  # later, the work may no longer be what the setting was safe for
_RETRY_S = 0.25

WaitUntil = Callable[[float], bool]


@dataclass(frozen=True)
class DaemonOptions:
    """What the user asked of a daemon or a cluster."""

    schedule: Schedule
    tuner: TunerOptions
    interval_s: float
    name: str
    control: Path | None
    state_dir: Path | None
    watchers: Sequence[Watcher]


class Subject(Protocol):
    """What is governed: work on this machine, or several nodes."""

    @property
    def knobs(self) -> Knobs: ...
    @property
    def sensor(self) -> Sensor: ...
    @property
    def progress(self) -> Progress: ...
    @property
    def nodes(self) -> Mapping[str, float | None]: ...
    def own_cap_w(self, cap_w: float) -> float:
        """The cap for the sensor's readings, after what it does not see."""

    def counted_w(self, watts: float) -> float:
        """What counts against the whole cap when the sensor reads so much."""


class Daemon:
    """Holds the name, the control socket and the record, until `stack` closes.

    `subject` says what is governed. A record of anything else is not taken up, and with None no
    record is kept.
    """

    def __init__(
        self, kind: str, subject: str | None, options: DaemonOptions, stack: ExitStack
    ) -> None:
        self._options, self._subject, self.notify = options, subject, Log()
        self._folder = stack.enter_context(closing(StateFolder.open(options.state_dir, DAEMONS)))
        own_socket = socket_path(self._folder, options.name)
        if (lock := self._folder.lock(f"{options.name}.lock")) is None:
            raise MachineError(
                f"a daemon or cluster named {options.name!r} is running: give another --name"
            )
        stack.callback(os.close, lock)
        saved = self._folder.read(f"{options.name}.json") or {}
        self.takes_up = subject is not None and saved.get("subject") == subject
        self._learned: Mapping[str, Any] = saved["learned"] if self.takes_up else {}
        self._period, cap_w = options.schedule.at(datetime.now())
        is_same_period = self.takes_up and saved["period"] == [self._period, cap_w]
        if is_same_period and saved["cap_w"] != cap_w:
            cap_w = saved["cap_w"]
            say(f"the cap stays at {cap_w:g} W, as `wattpace cap` left it")
        self._said_w, self._saved_s = cap_w, 0.0
        self._folder.remove(own_socket.name)  # a killed predecessor's
        self._control = CapControl(options.control or own_socket, cap_w)
        stack.callback(self._control.close)
        if options.control:
            own_socket.symlink_to(options.control.absolute())
            stack.callback(self._folder.remove, own_socket.name)
        self._monitor = Monitor(kind, options.name, options.state_dir, options.watchers)
        stack.callback(self._monitor.close)

    @property
    def cap_w(self) -> float:
        """The cap in force."""
        return self._control.caps.at(time.monotonic())

    def governor_for(self, subject: Subject, *, is_running: bool = True) -> Governor:
        """A governor that has put the subject at a safe start, with what was learned of it."""
        self._keep_cap()
        cap_w, learned = subject.own_cap_w(self._control.caps.standing_w), self._learned
        tuner = self._options.tuner
        if learned.get("conditions") == _conditions(subject):
            is_recent = 0 <= time.time() - learned["at_s"] < _SETTING_KEEPS_S
            start = learned["safe"] if is_recent and learned["safe_cap_w"] <= cap_w else None
            say("taking up what was learned before")
            tuner = replace(tuner, memory=learned["memory"], start=start)
        return Governor(
            subject.knobs, subject.sensor, cap_w, tuner, self.notify, is_running=is_running
        )

    def govern(
        self, subject: Subject, governor: Governor, wait_until: WaitUntil, record: Record
    ) -> None:
        """Govern until `wait_until` gives False."""
        in_force_w = heeded_w = standing_w = self._control.caps.standing_w

        def heed(cap_w: float, standing_cap_w: float) -> None:
            nonlocal heeded_w, standing_w
            heeded_w, standing_w = cap_w, standing_cap_w

        def wait(deadline_s: float) -> bool:
            self._keep_cap()
            return wait_until(deadline_s)

        def on_tick(tick: Tick, _: float, status: Status) -> None:
            nonlocal in_force_w
            if tick.watts is not None:
                tick = replace(tick, watts=subject.counted_w(tick.watts))
            record.add(tick, in_force_w, status)
            # The views give the cap that holds from now on.
            shown = Snapshot.of(tick, heeded_w, status, record, subject.sensor, subject.progress)
            self._monitor.show(replace(shown, nodes=subject.nodes))
            in_force_w = heeded_w
            governor.heed(subject.own_cap_w(heeded_w), subject.own_cap_w(standing_w))
            if time.monotonic() > self._saved_s + _SAVE_EVERY_S:
                self._learn(subject, governor)

        waiting = self._control.waiting(wait, heed)
        try:
            governor.run(subject.progress, waiting, on_tick, interval_s=self._options.interval_s)
        except Exception:
            # Unwinding would restore the knobs. Dying leaves a safe setting held for a successor.
            say(f"governing stopped, and a safe setting is held:\n{traceback.format_exc()}")
            os._exit(1)
        self._learn(subject, governor)

    def wait(self) -> None:
        """Keep the cap and the views up to date while there is nothing to govern."""
        self._keep_cap()
        self._monitor.show(Snapshot(WAITING, self.cap_w))

    def _keep_cap(self) -> None:
        period, cap_w = self._options.schedule.at(datetime.now())
        if period != self._period:
            self._period, self._control.caps = period, Caps(cap_w)
        if self._said_w != self._control.caps.standing_w:
            self._said_w = self._control.caps.standing_w
            self._save()
            say(f"the cap is now {self._said_w:g} W")

    def _learn(self, subject: Subject, governor: Governor) -> None:
        self._learned = {
            "conditions": _conditions(subject),
            "memory": governor.tuner.memory(),
            "safe": governor.tuner.safe_setting(),
            "safe_cap_w": governor.tuner.cap,
            "at_s": time.time(),
        }
        self._save()

    def _save(self) -> None:
        self._saved_s = time.monotonic()
        if self._subject is None:
            return
        record = {
            "subject": self._subject,
            "period": self._options.schedule.at(datetime.now()),
            "cap_w": self._control.caps.standing_w,
            "learned": self._learned,
        }
        try:
            self._folder.write(f"{self._options.name}.json", record)
        except InputError as error:
            self.notify(str(error))


def _conditions(subject: Subject) -> list[object]:
    """Under others, what was learned would be misread."""
    return [subject.sensor.covers, subject.progress.source, subject.knobs.knobs]


def run_daemon(target: Target, options: DaemonOptions) -> None:
    """Govern the target until a signal comes, and restore it. Call it on the main thread."""
    stop = StopSignals()
    with ExitStack() as stack:
        stack.enter_context(claimed(target))
        daemon = Daemon("daemon", str(target), options, stack)
        has_governed = False
        while not stop.received:
            try:
                _govern_while_intact(daemon, target, options.name, stop)
                has_governed = True
            except WattpaceError as error:
                # At the start it is a mistake. Later, the service may only be restarting.
                is_away = daemon.takes_up and target.is_missing
                if not has_governed and not is_away:
                    raise
                daemon.notify(f"waiting, as {error}")
                daemon.wait()
                stop.wait_until(time.monotonic() + _RETRY_S)
    say("stopped")


def _govern_while_intact(daemon: Daemon, target: Target, name: str, stop: StopSignals) -> None:
    with attach(target, daemon.notify, name=name) as attached:
        governor = daemon.governor_for(attached)
        say(f"governing {target} under {daemon.cap_w:g} W of {attached.sensor.covers}")
        record = Record(list(attached.knobs.knobs), add_row=lambda _: None)
        daemon.govern(
            attached, governor, lambda at_s: stop.wait_until(at_s) and attached.is_intact(), record
        )
    if not stop.received:
        say(f"{target} has gone or been reset, so it is attached to afresh")
