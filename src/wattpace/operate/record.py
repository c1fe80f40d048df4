"""What a live run measured: one row an interval, and the totals."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wattpace.errors import InputError
from wattpace.files.results import ResultsFolder
from wattpace.governor.loop import UNHINDERED, Step
from wattpace.job.user import User, files_as, writer_in
from wattpace.machine.restore.journal import Notify

_MEASURED = ("watts", "cap_w", "over_cap", "energy_j", "work_per_s", "busy_cpus")
_JITTER = 0.02  # of an interval's length


class Record:
    """Passes on each interval's row and keeps the totals, in constant memory.

    The cap is broken when the mean over `window_s` reaches it. Before the first interval the
    machine counts as having drawn `idle_w`.
    """

    def __init__(self, knobs: Sequence[str], window_s: float = 0.0, idle_w: float = 0.0) -> None:
        self.knobs, self._window_s, self._idle_w = knobs, window_s, idle_w
        self.add_row: Callable[[Sequence[object], float | None], None] = lambda *_: None
        self.duration_s = self._metered_s = self.energy_j = self._cpu_time_s = 0.0
        self.over_cap_s = self._worst_excess_w = 0.0
        self._peak_w: float | None = None
        self._status_s: dict[str, float] = defaultdict(float)
        self._held_s: dict[str, float] = defaultdict(float)
        self._excesses: deque[tuple[float, float]] = deque()
        self.last_setting: dict[str, float] = {}

    def add(self, step: Step) -> None:
        """Take one interval."""
        reading, duration_s = step.reading, step.reading.duration_s
        self.duration_s += duration_s
        self._cpu_time_s += (reading.busy_cpus or 0.0) * duration_s
        self._status_s[step.status.value] += duration_s
        if reading.held_by and (reading.duty or 0.0) < UNHINDERED:
            self._held_s[reading.held_by] += duration_s
        setting = {**step.setting, **reading.own_knob}
        self.last_setting = {name: setting[name] for name in self.knobs if name in setting}
        over_cap = None
        if (watts := reading.watts) is not None:
            self._metered_s += duration_s
            self.energy_j += watts * duration_s
            self._peak_w = max(watts, self._peak_w or 0.0)
            excess_w = self._mean_excess_w(duration_s, watts, step.cap_w)
            over_cap = int(excess_w >= 0)
            self.over_cap_s += over_cap * duration_s
            self._worst_excess_w = max(self._worst_excess_w, excess_w)
        row = [self.duration_s, duration_s, *map(setting.get, self.knobs), watts, step.cap_w]
        row += [over_cap, self.energy_j, reading.work_per_s, reading.busy_cpus]
        self.add_row([*map(_rounded, row), step.status.value], _rounded(reading.duty))

    def _mean_excess_w(self, duration_s: float, watts: float, cap_w: float) -> float:
        """Over the window that ends with this reading, each part against its own cap."""
        if duration_s >= (1 - _JITTER) * self._window_s:
            self._excesses = deque([(duration_s, watts - cap_w)])
            return watts - cap_w
        excesses = self._excesses or deque([(self._window_s, self._idle_w - cap_w)])
        excesses.append((duration_s, watts - cap_w))
        surplus_s = sum(span_s for span_s, _ in excesses) - self._window_s
        while surplus_s > excesses[0][0]:
            surplus_s -= excesses.popleft()[0]
        self._excesses = excesses
        joules = sum(span_s * excess_w for span_s, excess_w in excesses)
        return (joules - max(surplus_s, 0.0) * excesses[0][1]) / self._window_s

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
            "held_s": dict(self._held_s),
            "last_setting": self.last_setting,
        }


def _rounded(cell: float | None) -> float | None:
    return round(cell, 6) if isinstance(cell, float) else cell


class RunFolder:
    """A live run's results folder. Once the job runs, a full disk costs rows and nothing else."""

    def __init__(self, path: Path, user: User | None, notify: Notify) -> None:
        self.path, self._notify = path.absolute(), notify
        self._writer = writer_in(self.path, user)

    @contextmanager
    def keeping(self, record: Record, estimated: bool = False) -> Iterator[None]:
        """Make the folder, and write the record's rows to its `seconds.csv`."""
        header = ["second", "duration_s", *record.knobs, *_MEASURED, "status", "watts_are", "duty"]
        label = "estimated" if estimated else "measured"
        with self.table("seconds", header) as add_row:
            record.add_row = lambda row, duty: add_row([*row, label, duty])
            yield

    @contextmanager
    def table(self, name: str, header: Sequence[str]) -> Iterator[Callable[..., None]]:
        """Make the folder, and yield `add_row` for `name.csv`."""
        stack = ExitStack()
        try:
            with files_as(self._writer):
                add_row = stack.enter_context(ResultsFolder.create(self.path).table(name, header))
                (self.path / "summary.json").unlink(missing_ok=True)  # an earlier run's
        except OSError as error:
            raise InputError(
                f"cannot write in {self.path}: {error.strerror}. Name another folder with --out"
            ) from error

        def add_row_or_note(row: Iterable[object]) -> None:
            with self._noting_failure():
                add_row(row)

        try:
            yield add_row_or_note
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
