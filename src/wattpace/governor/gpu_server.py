"""A real machine whose job is held by its devices' power limits, and paused if they fall short."""

import time
from dataclasses import replace

from wattpace.control.appetite import Range
from wattpace.control.split import Split
from wattpace.control.throttle import Glance
from wattpace.governor.gauge import SHORTEST_TICK_S
from wattpace.governor.live import LiveServer, Progress
from wattpace.governor.loop import UNHINDERED, Reading
from wattpace.machine.knobs.actuator import WaitUntil
from wattpace.machine.knobs.controls import Controls
from wattpace.machine.knobs.devices import GPU_WATTS, Devices
from wattpace.machine.knobs.duty import Duty
from wattpace.machine.restore.holding import STALLED_AFTER_MS
from wattpace.machine.sensors.base import Sample, Sensor
from wattpace.machine.sensors.sum import Sum


def start_split(
    controls: Controls, sensor: Sensor, first_w: float, cap_w: float, window_s: float, tick_s: float
) -> Split:
    """A throttle for the sensor that has just shown `first_w`, with a fair split in force."""
    devices, actuator = controls.devices, controls.actuator
    assert devices and actuator and isinstance(sensor, Sum)
    split = Split(
        _ranges(devices),
        first_w,
        devices.draws_w(sensor),
        is_counted=sensor.is_counter,
        can_pause=isinstance(actuator, Duty),
        window_s=window_s,
        tick_s=tick_s,
    )
    actuator.allow(split.allowance(cap_w))
    devices.set_limits(split.limits_w)
    return split


def _ranges(devices: Devices) -> list[Range]:
    return [Range(*ends_w) for ends_w in devices.ranges_w()]


class GpuServer(LiveServer):
    """It tells `split` what each device drew, and writes the limits that go with each duty."""

    def __init__(
        self,
        controls: Controls,
        sensor: Sensor,
        split: Split,
        progress: Progress,
        *,
        interval_s: float,
        wait_until: WaitUntil,
        wide_s: float = 0.0,
    ) -> None:
        assert controls.devices and controls.actuator and isinstance(sensor, Sum)
        self._machine, self._devices, self._actuator = controls, controls.devices, controls.actuator
        self._split, self._sum = split, sensor
        super().__init__(
            controls, sensor, progress, interval_s=interval_s, wait_until=wait_until, wide_s=wide_s
        )
        self._glanced_s, self._total_w = time.monotonic(), self._read_devices()
        self._joules = self._joules_over_s = 0.0
        self._was_blind, self._was_limiting, self._stayed_at_floor = False, False, True
        self._actuator.take_duty()

    def glance(self) -> Glance:
        before_s, self._glanced_s = self._glanced_s, time.monotonic()
        duration_s = max(self._glanced_s - before_s, 1e-6)
        if duration_s > SHORTEST_TICK_S:
            self._total_w = self._read_devices()
        if duration_s > STALLED_AFTER_MS / 1000:
            self._machine.take_back_from_guard()
        self._follow_devices()
        self._joules += (self._total_w or 0.0) * duration_s
        self._joules_over_s += duration_s
        self._was_blind |= self._total_w is None
        self._was_limiting |= self._split.is_limiting
        self._stayed_at_floor &= self._actuator.is_at_floor
        duty = self._actuator.load(0.0, duration_s)
        return Glance(duration_s, duty, self._total_w, is_blind=self._total_w is None)

    def allow(self, load: float) -> None:
        self._devices.set_limits(self._split.limits_w)
        self._actuator.allow(load)

    def _follow_devices(self) -> None:
        """Their ranges move with other users, other programs and a goal."""
        appetites = self._split.devices
        for appetite, allowed in zip(appetites, _ranges(self._devices), strict=True):
            appetite.range = allowed
        for appetite, is_vacant in zip(appetites, self._devices.vacant, strict=False):
            appetite.is_vacant = is_vacant

    def _read_devices(self) -> float | None:
        total_w = self._sum.sample().watts
        self._split.see(self._devices.draws_w(self._sum))
        return total_w

    def _spend(self, deadline_s: float) -> bool:
        self._machine.guard.beat()
        return self._actuator.wait(deadline_s, self._wait_until)

    def _sample(self) -> Sample:
        is_known = self._joules_over_s and not self._was_blind
        watts = self._joules / self._joules_over_s if is_known else None
        self._joules = self._joules_over_s = 0.0
        self._was_blind = False
        return Sample(watts, time.monotonic())

    def _completed(self, reading: Reading) -> Reading:
        duty, gpu_watts = self._actuator.take_duty() or 1.0, self._devices.gpu_watts()
        is_limited = self._was_limiting and duty > UNHINDERED
        reading = replace(
            reading,
            duty=None if is_limited else duty,
            is_held_down=self._stayed_at_floor,
            held_by=GPU_WATTS if is_limited else self._actuator.name,
            own_knob={} if gpu_watts is None else {GPU_WATTS: gpu_watts},
        )
        self._was_limiting, self._stayed_at_floor = False, True
        return reading
