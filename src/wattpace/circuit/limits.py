"""A limit as the head watches it: its schedule, its source and its wall meter."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path

from wattpace.circuit.allocator import Budget, Seat
from wattpace.circuit.layout import LimitKeys
from wattpace.circuit.lease import HORIZON_S
from wattpace.circuit.wall import Wall
from wattpace.errors import InputError, MachineError, WattpaceError
from wattpace.governor.cap import Cap
from wattpace.governor.schedule import Schedule
from wattpace.machine.grant import Grant
from wattpace.machine.restore.journal import Notify
from wattpace.machine.sensors.base import Sensor
from wattpace.machine.sensors.choice import SensorOptions, open_sensor
from wattpace.machine.sensors.meter import Meter, polled
from wattpace.sources import WATTS, is_source, open_source

_POLL_S, _TO_JOIN_S = 0.5, 10.0
_NEXT_TO_NOTHING_W = 1e-3  # a sensor takes zero for unknown, but a source may rightly allow nothing


class Limit:
    """Making one waits for its meter's first answer, and refuses a meter that gives none."""

    def __init__(self, name: str, keys: LimitKeys, folder: Path | None) -> None:
        self.name, self.keys = name, keys
        self.meter: Sensor | None = None
        self._source: Sensor | None = None
        self._wall: Wall | None = None
        self._opened_s = self._seen_s = time.monotonic()
        self.cap_w = math.inf
        self.meter_w: float | None = None
        with ExitStack() as opened:
            try:
                if keys.meter:
                    self.meter = _open_meter(keys.meter, folder)
                    opened.callback(self.meter.close)
                if keys.cap_from:
                    self._source = _open_source(
                        keys.cap_from, "cap_from", folder, _NEXT_TO_NOTHING_W
                    )
                    opened.callback(self._source.close)
                while any(one and one.is_starting for one in (self.meter, self._source)):
                    time.sleep(0.02)
                if self.meter and self.meter.sample().watts is None:
                    raise MachineError(f"its meter cannot be used: {self.meter.problem}")
            except WattpaceError as error:
                raise InputError(f"the limit {name}: {error}") from error
            self.close = opened.pop_all().close

    def caps(self, schedule: Schedule, cap: Cap | None, notify: Notify) -> Budget:
        """What may pass it. `cap` follows the schedule too, and takes requests."""
        now = datetime.now()
        period, coming = schedule.at(now), schedule.at(now + timedelta(seconds=HORIZON_S))
        now_w, lasting_w = (cap.now_w(), cap.lasting_w()) if cap else (period[1], period[1])
        if len(schedule.entries) > 1:  # with no head, a share is held at all hours
            lasting_w = min(lasting_w, *(cap_w for _, cap_w in schedule.entries))
        if self._source and self.keys.fallback:
            if (allowed_w := self._source.sample().watts) is None:
                notify(f"{self.name} is held to its fallback, as {self._source.problem}")
            now_w = min(now_w, allowed_w or self.keys.fallback)
            lasting_w = min(lasting_w, self.keys.fallback)
        self.cap_w = now_w
        if coming != period:  # so that no lease outlives the period
            now_w = min(now_w, coming[1])
        return Budget(now_w, min(lasting_w, now_w))

    def budget(self, caps: Budget, seats: Sequence[Seat], notify: Notify) -> Budget:
        """What the caps leave the nodes under it."""
        if self.meter is None:
            return caps
        before_s, now_s = self._seen_s, time.monotonic()
        self._seen_s, self.meter_w = now_s, self.meter.sample().watts
        if self.meter_w is None:
            notify(f"{self.name} is held to its fallback, as its meter fails: {self.meter.problem}")
        unread = [s for s in seats if s.watts(now_s) is None and not s.member.is_off]
        nodes_w = sum(seat.watts(now_s) or 0.0 for seat in seats)
        nodes_w += sum(seat.need.least_w for seat in unread if seat.need)
        # A node that has just joined has no reading yet, and its watts would pass for other load.
        is_early = now_s < self._opened_s + _TO_JOIN_S and any(s.answers(now_s) for s in unread)
        if self._wall is None:
            if self.meter_w is None or is_early:
                shares_w = sum(s.account.fallback_w if s.account else s.fallback_w for s in seats)
                return Budget(*[min(shares_w, caps.lasting_w)] * 2)
            self._wall = Wall(nodes_w, self.meter_w)
        keys = frozenset(seat.member.key for seat in unread)
        self._wall.observe(nodes_w, self.meter_w, now_s - before_s, keys)
        return self._wall.budget(caps)


def _open_meter(text: str, folder: Path | None) -> Sensor:
    if is_source(text):
        return _open_source(text, "meter", folder, -math.inf)
    options = SensorOptions([text], interval_s=2 * _POLL_S, environment=os.environ)
    sensor = open_sensor(options, Grant.of_this_process(Path("/"), exclusive=False))
    if sensor.is_counter:
        sensor.close()
        raise InputError(f"meter is {text!r}, which is inside this machine: name one at the wall")
    return sensor


def _open_source(text: str, key: str, folder: Path | None, least_w: float) -> Sensor:
    source = open_source(text, key, WATTS, folder=folder)
    meter = Meter(key, source.label, lambda: max(source.read(), least_w), source.close)
    return polled([meter], _POLL_S)
