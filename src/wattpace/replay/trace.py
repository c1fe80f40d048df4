"""A trace: one whole run of a job at each setting of a server."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from wattpace.errors import InputError
from wattpace.files.recording import read_about
from wattpace.files.table import Table, read_table
from wattpace.tuner import Space
from wattpace.tuner.space import Floats, Indices

_ACTIVITY_POINTS = 100


@dataclass(frozen=True)
class Meter:
    """How a modelled meter blurs the true watts. Runs are scored on the true ones."""

    noise: float = 0.0
    delay_s: int = 0
    smoothing: float = 0.0
    """The weight of the previous reading in the next."""


@dataclass(frozen=True, eq=False)
class Trace:
    """Each setting's run, laid end to end in the order of `space`."""

    name: str
    basis: str
    """What its figures are, as in "Replayed on recordings"."""
    space: Space
    lengths_s: Indices
    watts: Floats
    work: Floats | None = None
    meter: Meter = Meter()

    @cached_property
    def offsets(self) -> Indices:
        """Where each setting's run begins."""
        return np.cumsum(self.lengths_s) - self.lengths_s

    @cached_property
    def peaks_w(self) -> Floats:
        """Each setting's highest reading."""
        return np.maximum.reduceat(self.watts, self.offsets)

    @cached_property
    def activity(self) -> Floats:
        """How busy the job is at evenly spaced points of its progress, with a mean of 1."""
        progress = np.arange(_ACTIVITY_POINTS) / _ACTIVITY_POINTS
        samples = self.offsets[:, None] + (self.lengths_s[:, None] * progress).astype(np.intp)
        shares = np.median(self.watts[samples] / self.peaks_w[:, None], axis=0)
        return np.asarray(shares / shares.mean())

    def fastest_under(self, cap_w: float) -> int:
        """The Oracle's setting: the fastest whose peak is below the cap."""
        safe = np.flatnonzero(self.peaks_w < cap_w)
        if not len(safe):
            raise InputError(
                f"no setting of {self.name} stays below a cap of {cap_w:g} W: "
                f"give more than {self.peaks_w.min():g} W"
            )
        return int(safe[np.argmin(self.lengths_s[safe])])


def read_trace(path: Path) -> Trace:
    """Read a trace file: a column for each knob, `second`, `watts`, and optionally `work`."""
    table = read_table(path, ("second", "watts"), keep_others=True)
    columns = dict(table.columns)
    seconds, watts, work = columns.pop("second"), columns.pop("watts"), columns.pop("work", None)
    if not columns:
        raise InputError(f"{path} has no knob: add a column for each, such as cores")
    table.require("watts", (watts > 0) & np.isfinite(watts), "a power above zero")
    table.require("second", (seconds >= 0) & (seconds % 1 == 0), "a whole number, 0 or more")
    if work is not None:
        table.require("work", np.isfinite(work), "the work done in that second")
    for name, values in columns.items():
        table.require(name, np.isfinite(values), "the knob's value on every row")

    order = np.lexsort((seconds, *reversed(columns.values())))
    settings = np.column_stack([values[order] for values in columns.values()])
    begins_run = np.r_[True, (settings[1:] != settings[:-1]).any(axis=1)]
    _require_unbroken_runs(table, order, begins_run.nonzero()[0])
    allowed = [
        {name: _plain(value) for name, value in zip(columns, row, strict=True)}
        for row in settings[begins_run].tolist()
    ]
    about = read_about(path)
    is_estimated = about is not None and about["sensor"]["estimated"]
    return Trace(
        name=path.name.removesuffix(".gz").removesuffix(".csv"),
        basis="recordings with estimated watts" if is_estimated else "recordings",
        space=Space({name: sorted({row[name] for row in allowed}) for name in columns}, allowed),
        lengths_s=np.diff(np.r_[begins_run.nonzero()[0], len(order)]),
        watts=watts[order],
        work=None if work is None else work[order],
    )


def _plain(value: float) -> float:
    return int(value) if value.is_integer() else value


def _require_unbroken_runs(table: Table, order: Indices, run_starts: Indices) -> None:
    """A run's length is its time, so a lost or doubled second would change the result."""
    seconds = table.columns["second"][order]
    expected = np.r_[0, seconds[:-1] + 1]
    expected[run_starts] = min(seconds.min(), 1)
    follows = np.empty(len(order), dtype=bool)
    follows[order] = seconds == expected
    table.require(
        "second",
        follows,
        "each setting's seconds once each, counted from 0 without gaps "
        "(every column of numbers but second, watts and work is a knob)"
        + "".join(f". If {name!r} is a knob, give it in numbers" for name in table.left_out[:3]),
    )
