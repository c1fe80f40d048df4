"""The latest interval of each running governor, for the terminal view and the metrics."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wattpace.errors import InputError
from wattpace.files.state import StateFolder
from wattpace.governor.live import Progress
from wattpace.governor.loop import Step
from wattpace.machine.processes import Process
from wattpace.operate.record import Record

WAITING = "waiting"
"""The status of a daemon whose cgroup does not exist."""
_PART = "live"


@dataclass(frozen=True)
class Snapshot:
    """One interval, and the totals so far. A figure that is unknown is None."""

    status: str
    cap_w: float | None
    watts: float | None = None
    estimated: bool = False
    setting: Mapping[str, float] = field(default_factory=dict)
    work_per_s: float | None = None
    progress: str | None = None
    busy_cpus: float | None = None
    duration_s: float = 0.0
    over_cap_s: float = 0.0
    energy_j: float = 0.0
    nodes: Mapping[str, float | None] = field(default_factory=dict)
    """By name, each node's watts. One without is counted at the most that it may draw."""
    kind: str = ""
    name: str = ""
    taken_s: float = 0.0
    """On the monotonic clock, which all processes share."""
    duty: float | None = None
    """The share of its time that the throttle let the job run."""
    circuit: Mapping[str, Any] = field(default_factory=dict)
    """A head's `limits` and `nodes`, each by name."""

    @classmethod
    def of(
        cls,
        step: Step,
        cap_w: float,
        record: Record,
        estimated: bool,
        progress: Progress,
    ) -> "Snapshot":
        """The interval that `record` has just been given."""
        return cls(
            step.status.value,
            cap_w if math.isfinite(cap_w) else None,
            step.reading.watts,
            estimated,
            record.last_setting,
            step.reading.work_per_s,
            progress.source,
            step.reading.busy_cpus,
            record.duration_s,
            record.over_cap_s,
            record.energy_j,
            duty=step.reading.duty,
        )


Watcher = Callable[[Snapshot], None]


class Monitor:
    """Passes each snapshot to the watchers, and leaves it where `running_governors` looks."""

    def __init__(
        self, kind: str, name: str, state_dir: Path | None, watchers: Sequence[Watcher]
    ) -> None:
        self._kind, self._name, self._watchers = kind, name, watchers
        self._owner = Process.of(os.getpid())
        self._file_name = f"{self._owner.pid}-{self._owner.started}.json"
        self._folder = StateFolder.open(state_dir, _PART)
        _forget_the_dead(self._folder)

    def show(self, snapshot: Snapshot) -> None:
        """Publish it."""
        snapshot = replace(snapshot, kind=self._kind, name=self._name, taken_s=time.monotonic())
        with suppress(InputError):  # a full disk must not stop the governing
            self._folder.write(self._file_name, {"snapshot": vars(snapshot)}, durable=False)
        for watcher in self._watchers:
            watcher(snapshot)

    def close(self) -> None:
        """Withdraw the last snapshot."""
        with suppress(OSError):  # the next look at the folder forgets it
            self._folder.remove(self._file_name)
        self._folder.close()


def running_governors(state_dir: Path | None) -> list[Snapshot]:
    """The latest snapshot of each of this user's runs, daemons and clusters."""
    with closing(StateFolder.open(state_dir, _PART)) as folder:
        _forget_the_dead(folder)
        records = filter(None, map(folder.read, folder.names(".json")))
        return [Snapshot(**record["snapshot"]) for record in records]


def _forget_the_dead(folder: StateFolder) -> None:
    for file_name in folder.names(""):
        pid, _, started = file_name.partition(".")[0].partition("-")
        if pid.isdecimal() and not Process(int(pid), started).is_running():
            folder.remove(file_name)
