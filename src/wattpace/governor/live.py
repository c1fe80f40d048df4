"""A real machine as the loop's `Server`."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from wattpace.governor.loop import Reading
from wattpace.machine.knobs.backstop import Backstop
from wattpace.machine.knobs.controls import Values
from wattpace.machine.progress.meter import Work
from wattpace.machine.sensors.base import Sensor
from wattpace.tuner import Setting

_SHORTEST_LAST_TICK = 0.25
_SUSPENDED_S = 0.5
_REPEATS_WHEN_FROZEN = 5
_LOAD_THAT_MUST_SHOW = 0.4  # of the machine's CPUs


@dataclass(frozen=True, slots=True)
class Tick:
    """One interval as it was measured, whether or not the tuner is told of it."""

    second: float
    duration_s: float
    setting: Setting
    watts: float | None
    work_per_s: float | None
    busy_cpus: float | None


class Knobs(Protocol):
    """What governing needs of a machine's `Controls`, or of several machines'."""

    knobs: dict[str, list[float]]
    backstop: Backstop | None

    @property
    def floor(self) -> Setting: ...
    def setting_within(self, cpu_allowance: float) -> Setting: ...
    def apply(self, setting: Values, *, wide: bool = False) -> None: ...
    def limit(self, setting: Values, cap_w: float) -> bool: ...
    def leave_safe(self, setting: Values, cap_w: float) -> None: ...
    def check(self) -> None: ...


class Progress(Protocol):
    """What governing needs of a `ProgressMeter`."""

    @property
    def source(self) -> str: ...
    def restart(self) -> None: ...
    def measure(self, duration_s: float, cpu_ghz: float = 1.0) -> Work: ...


class LiveServer:
    """Gives the tuner only readings that are new and belong to the setting that it asked for.

    Args:
        wait_until: Sleeps until a monotonic time. False, and sooner, once the work has ended.
        on_tick: Called after every interval. It may `apply` another setting.
        wide_s: For so long the job sees all its CPUs, and a quota stands in for `cores`.
    """

    def __init__(
        self,
        controls: Knobs,
        sensor: Sensor,
        progress: Progress,
        *,
        interval_s: float,
        wait_until: Callable[[float], bool],
        on_tick: Callable[[Tick], None],
        wide_s: float = 0.0,
    ) -> None:
        self._controls, self._sensor, self._progress = controls, sensor, progress
        self._interval_s, self._wait_until, self._on_tick = interval_s, wait_until, on_tick
        self._setting: Setting = {}
        self._is_wide = wide_s > 0
        is_cpu_meter = sensor.covers_cpus and not sensor.estimated
        self._frozen = _FrozenMeter(os.cpu_count() if is_cpu_meter else None)
        self._units = _SteadyUnits(progress.source)
        sensor.sample()  # a counter's first interval starts here
        progress.restart()
        self._started_s = self._deadline_s = self._ticked_s = self._changed_s = time.monotonic()
        self._told_since_s = self._started_s
        self._wide_until_s = self._started_s + wide_s

    def apply(self, setting: Setting) -> None:
        if setting != self._setting:
            self._controls.apply(setting, wide=self._is_wide)
            self._setting, self._changed_s = setting, time.monotonic()

    def measure(self) -> Reading | None:
        began_s = self._ticked_s
        while measured := self.tick():
            tick, is_new = measured
            work_per_s = self._units.convert(tick.work_per_s, self._progress.source)
            self._on_tick(tick)
            if tick.watts is None or (is_new and tick.setting == self._setting):
                return Reading(tick.watts, work_per_s, self._ticked_s - began_s)
        return None

    def tick(self) -> tuple[Tick, bool] | None:
        """One interval, and whether its watts are new and its setting's. None at the end."""
        # Aim at a fixed beat, but after a stall never make up for it with short intervals.
        self._deadline_s = min(self._deadline_s, self._ticked_s) + self._interval_s
        if self._deadline_s < time.monotonic() + self._interval_s / 2:
            self._deadline_s = time.monotonic() + self._interval_s
        running = self._wait_until(self._deadline_s)
        watts, since_s = self._sensor.sample()
        before_s, self._ticked_s = self._ticked_s, time.monotonic()
        duration_s = self._ticked_s - before_s
        work = self._progress.measure(duration_s, self._setting.get("cpu_ghz", 1.0))
        if self._frozen.is_frozen(watts, since_s, work.busy_cpus):
            watts, self._sensor.problem = None, "it repeats one figure whatever the load"
        if not running and duration_s < _SHORTEST_LAST_TICK * self._interval_s:
            watts = None  # too short for a counter to measure
        tick = Tick(self._ticked_s - self._started_s, duration_s, self._setting, watts, *work)
        if not running:
            self._on_tick(tick)
            return None
        self._controls.check()
        if self._is_wide and self._ticked_s >= self._wide_until_s:
            self._is_wide = False
            self._controls.apply(self._setting)
        # Time spent suspended, as by Ctrl-Z, would pass for a setting that draws little.
        was_suspended = duration_s > 2 * self._interval_s + _SUSPENDED_S
        is_new = since_s > max(self._changed_s, self._told_since_s) and not was_suspended
        if is_new and watts is not None:
            self._told_since_s = since_s
        return tick, is_new


class _FrozenMeter:
    """Some meters serve their last figure for ever once they fail. A change of load shows it."""

    def __init__(self, cpu_count: int | None) -> None:
        self._cpu_count = cpu_count
        self._watts: float | None = None
        self._since_s = 0.0
        self._repeats = 0
        self._loads = (0.0, 0.0)

    def is_frozen(self, watts: float | None, since_s: float, busy_cpus: float | None) -> bool:
        if self._cpu_count is None or watts is None or busy_cpus is None:
            return False
        if watts != self._watts:
            self._watts, self._repeats, self._loads = watts, 0, (busy_cpus, busy_cpus)
        self._loads = (min(self._loads[0], busy_cpus), max(self._loads[1], busy_cpus))
        load_changed = self._loads[1] - self._loads[0] >= _LOAD_THAT_MUST_SHOW * self._cpu_count
        self._repeats += load_changed and since_s != self._since_s
        self._since_s = since_s
        return self._repeats >= _REPEATS_WHEN_FROZEN


class _SteadyUnits:
    """Keeps the tuner's objective in one unit when the job's own count takes over."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._scale = 1.0
        self._last: float | None = None
        self._skipped_first = False

    def convert(self, work_per_s: float | None, source: str) -> float | None:
        if source != self._source:
            # The first report also covers the job's start-up, so the second sets the scale.
            if not work_per_s or not self._skipped_first:
                self._skipped_first |= bool(work_per_s)
                return None
            self._source, self._scale = source, (self._last or work_per_s) / work_per_s
        self._last = None if work_per_s is None else work_per_s * self._scale
        return self._last
