"""What a live run measured: one row an interval, and the totals."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wattpace.errors import InputError
from wattpace.files.results import ResultsFolder
from wattpace.governor.live import Tick
from wattpace.job.user import User, files_as, writer_in
from wattpace.machine.restore.journal import Notify
from wattpace.tuner import Setting, Status

_MEASURED = ("watts", "cap_w", "over_cap", "energy_j", "work_per_s", "busy_cpus")


class Record:
    """Writes each interval's row and keeps the totals, in constant memory."""

    def __init__(self, knobs: Sequence[str], add_row: Callable[[Iterable[object]], object]) -> None:
        self._knobs, self._add_row = knobs, add_row
        self.duration_s = self._metered_s = self.energy_j = self._cpu_time_s = 0.0
        self.over_cap_s = self._worst_excess_w = 0.0
        self._peak_w: float | None = None
        self._status_s: dict[str, float] = defaultdict(float)
        self.last_setting: Setting = {}

    def add(self, tick: Tick, cap_w: float, status: Status) -> None:
        """Take one interval."""
        self.duration_s += tick.duration_s
        self._cpu_time_s += (tick.busy_cpus or 0.0) * tick.duration_s
        self._status_s[status.value] += tick.duration_s
        self.last_setting = {name: tick.setting[name] for name in self._knobs}
        over_cap = None
        if tick.watts is not None:
            self._metered_s += tick.duration_s
            self.energy_j += tick.watts * tick.duration_s
            self._peak_w = max(tick.watts, self._peak_w or 0.0)
            over_cap = int(tick.watts >= cap_w)
            self.over_cap_s += over_cap * tick.duration_s
            self._worst_excess_w = max(self._worst_excess_w, tick.watts - cap_w)
        figures = [tick.watts, cap_w, over_cap, self.energy_j, tick.work_per_s, tick.busy_cpus]
        row = [tick.second, tick.duration_s, *self.last_setting.values(), *figures, status.value]
        self._add_row(round(cell, 6) if isinstance(cell, float) else cell for cell in row)

    def totals(self) -> dict[str, object]:
        """The figures for the summary. Energy and rates cover the metered time only."""
        metered_s = self._metered_s or math.nan
        return {
            "duration_s": self.duration_s,
            "unmetered_s": self.duration_s - self._metered_s,
            "energy_j": self.energy_j if self._metered_s else None,
            "mean_w": self.energy_j / metered_s,
            "peak_w": self._peak_w,
            "over_cap_s": self.over_cap_s,
            "violation_pct": 100 * self.over_cap_s / metered_s,
            "worst_excess_w": self._worst_excess_w,
            "mean_busy_cpus": self._cpu_time_s / (self.duration_s or math.nan),
            "status_s": dict(self._status_s),
            "last_setting": self.last_setting,
        }


class RunFolder:
    """A live run's results folder. Once the job runs, a full disk costs rows and nothing else."""

    def __init__(self, path: Path, user: User | None, notify: Notify) -> None:
        self.path, self._notify = path.absolute(), notify
        self._writer = writer_in(self.path, user)

    @contextmanager
    def record(self, knobs: Sequence[str], estimated: bool = False) -> Iterator[Record]:
        """Make the folder and its `seconds.csv`."""
        header = ["second", "duration_s", *knobs, *_MEASURED, "status", "watts_are"]
        label = "estimated" if estimated else "measured"
        stack = ExitStack()
        try:
            with files_as(self._writer):
                table = ResultsFolder.create(self.path).table("seconds", header)
                add_row = stack.enter_context(table)
                (self.path / "summary.json").unlink(missing_ok=True)  # an earlier run's
        except OSError as error:
            raise InputError(
                f"cannot write in {self.path}: {error.strerror}. Name another folder with --out"
            ) from error

        def add_row_or_note(row: Iterable[object]) -> None:
            with self._noting_failure():
                add_row([*row, label])

        try:
            yield Record(knobs, add_row_or_note)
        finally:
            with self._noting_failure():
                stack.close()

    def write_summary(self, summary: Mapping[str, object]) -> None:
        """Write `summary.json`."""
        with self._noting_failure(), files_as(self._writer):
            ResultsFolder(self.path).write_summary("run", summary)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._notify(f"results are missing from {self.path}: {error.strerror}")
