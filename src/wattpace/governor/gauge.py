"""Reads a sensor at every tick for the throttle, and adds the ticks up for each interval."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from wattpace.control.throttle import Glance
from wattpace.errors import WattpaceError
from wattpace.machine.grant import Grant
from wattpace.machine.processes import ProcessSet
from wattpace.machine.sensors.base import Sensor
from wattpace.machine.sensors.choice import first_reading
from wattpace.machine.sensors.counters import RaplSensor

SHORTEST_TICK_S = 0.02  # a counter may not have moved in less
_LATE_FACTOR = 3.5  # of the time that a counter last took to move


@contextmanager
def stand_in_for(sensor: Sensor, grant: Grant) -> Iterator[Sensor | None]:
    """The packages' counters, where they can be read and the sensor is a slow meter of them."""
    counters = None
    if not sensor.is_counter and sensor.covers_cpus:
        with suppress(WattpaceError):
            counters = RaplSensor.open(grant.root, "all", None)
    if counters is None:
        yield None
        return
    with closing(counters):
        yield counters


def first_glance(
    sensor: Sensor, stand_in: Sensor | None, processes: ProcessSet | None, below_w: float
) -> Glance:
    """The machine as it is: a reading below `below_w` if one comes soon, and the load meanwhile."""
    began_s, used_before_s = time.monotonic(), processes and processes.cpu_time_s()
    if stand_in:
        stand_in.sample()
    watts = first_reading(sensor, below_w)
    duration_s, used_s = time.monotonic() - began_s, processes and processes.cpu_time_s()
    load = max((used_s or 0.0) - (used_before_s or 0.0), 0.0) / duration_s
    if sensor.is_counter:
        return Glance(duration_s, load, watts)
    return Glance(duration_s, load, stand_in.sample().watts if stand_in else None, watts)


class Gauge:
    """`stand_in` is a counter that follows a slow `sensor` closely."""

    def __init__(self, sensor: Sensor, stand_in: Sensor | None, processes: ProcessSet) -> None:
        self._meter = None if sensor.is_counter else sensor
        self._counter, self._processes = sensor if sensor.is_counter else stand_in, processes
        self._since_s = self._counter.sample().since_s if self._counter else 0.0
        self._glanced_s = self._counted_s = time.monotonic()
        self._used_s = processes.cpu_time_s()
        self._joules = self._joules_over_s = 0.0
        self._latest_w: float | None = None
        self._was_blind, self._patience_s = False, math.inf

    def glance(self) -> Glance:
        """The time since the last call. Its load is the CPUs' worth of time used."""
        before_s, self._glanced_s = self._glanced_s, time.monotonic()
        duration_s, counted_w, is_blind = self._glanced_s - before_s, None, False
        used_before_s, self._used_s = self._used_s, self._processes.cpu_time_s()
        load = 0.0
        if used_before_s is not None and self._used_s is not None:
            load = max(self._used_s - used_before_s, 0.0) / duration_s
        if self._counter and duration_s > SHORTEST_TICK_S:
            watts, since_s = self._counter.sample()
            is_blind = watts is None
            if since_s != self._since_s or is_blind:
                counted_w, self._since_s = watts, since_s
                span_s, self._counted_s = self._glanced_s - self._counted_s, self._glanced_s
                self._patience_s = _LATE_FACTOR * span_s
                self._joules += (watts or 0.0) * span_s
                self._joules_over_s += span_s
        if self._meter is None:
            is_late = self._glanced_s > self._counted_s + self._patience_s
            self._was_blind |= is_blind or is_late
            return Glance(duration_s, load, counted_w, None, is_blind)
        self._latest_w = self._meter.sample().watts
        self._was_blind |= self._latest_w is None
        is_blind |= self._latest_w is None
        return Glance(duration_s, load, counted_w, self._latest_w, is_blind)

    def take_watts(self) -> float | None:
        """The sensor's reading since the last call. None if any of that time went unmetered."""
        if self._meter is None and self._joules_over_s:
            self._latest_w = self._joules / self._joules_over_s
        was_blind, self._was_blind = self._was_blind, False
        self._joules = self._joules_over_s = 0.0
        return None if was_blind else self._latest_w
