"""A real machine whose job is held by an actuator, and whose sensor is read at every tick."""

import time
from dataclasses import replace

from wattpace.control.throttle import Glance
from wattpace.governor.gauge import Gauge
from wattpace.governor.live import LiveServer, Progress
from wattpace.governor.loop import UNHINDERED, Reading
from wattpace.machine.knobs.actuator import Actuator, WaitUntil
from wattpace.machine.knobs.controls import Controls
from wattpace.machine.sensors.base import Sample, Sensor


class ThrottledServer(LiveServer):
    """Its readings also say what the throttle did."""

    def __init__(
        self,
        controls: Controls,
        sensor: Sensor,
        stand_in: Sensor | None,
        progress: Progress,
        *,
        interval_s: float,
        wait_until: WaitUntil,
        wide_s: float = 0.0,
    ) -> None:
        super().__init__(
            controls, sensor, progress, interval_s=interval_s, wait_until=wait_until, wide_s=wide_s
        )
        self._machine, self._gauge = controls, Gauge(sensor, stand_in, controls.processes)
        self._values: list[float] = []
        self._stayed_at_floor = True
        self._actuator.take_duty()

    @property
    def _actuator(self) -> Actuator:
        assert self._machine.actuator
        return self._machine.actuator

    def glance(self) -> Glance:
        glance, actuator = self._gauge.glance(), self._actuator
        self._stayed_at_floor &= actuator.is_at_floor
        self._values += [] if actuator.value is None else [actuator.value]
        load = actuator.load(glance.load, glance.duration_s)
        return glance._replace(load=load, is_blind=glance.is_blind or self._is_frozen)

    def allow(self, load: float) -> None:
        self._machine.allow(load)

    def _spend(self, deadline_s: float) -> bool:
        self._machine.guard.beat()
        return self._actuator.wait(deadline_s, self._wait_until)

    def _sample(self) -> Sample:
        """Always new, as the tuner is told the throttle's own figure, which has no lag."""
        return Sample(self._gauge.take_watts(), time.monotonic())

    def _cpu_ghz(self) -> float:
        return self._own_knob().get("cpu_ghz") or super()._cpu_ghz()

    def _own_knob(self) -> dict[str, float]:
        values = self._values
        return {self._actuator.name: round(sum(values) / len(values), 4)} if values else {}

    def _completed(self, reading: Reading) -> Reading:
        reading, duty = super()._completed(reading), self._actuator.take_duty()
        is_hardware_bound = self._machine.is_hardware_bound and (duty or 1.0) > UNHINDERED
        is_widened = self._is_wide and self._machine.is_narrow(self._setting)
        reading = replace(
            reading,
            duty=None if is_hardware_bound else duty,
            is_held_down=self._stayed_at_floor,
            is_settled=reading.is_settled and not is_widened,
            held_by="rapl" if is_hardware_bound else self._actuator.name,
            own_knob=self._own_knob(),
        )
        self._values, self._stayed_at_floor = [], True
        return reading
