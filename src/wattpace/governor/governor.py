"""Hold a set of processes under a cap: the tuner, the backstop and the safe setting together."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from wattpace.errors import MachineError
from wattpace.governor.live import Knobs, LiveServer, Progress, Tick
from wattpace.governor.loop import govern
from wattpace.machine.restore.journal import Notify
from wattpace.machine.sensors.base import Sensor
from wattpace.machine.sensors.choice import first_reading
from wattpace.tuner import Status, Tuner

RAPL_POLICY = "rapl"
_START_SHARE = 0.85  # of the watts between idle and the cap
_RAPL_POLICY_AIM = 0.97  # a limit bounds an average, so readings scatter around it
_READINGS_TO_SHOW_CAP_UNMET = 3
_NOTHING_TO_TURN = {"cpu_quota": [1.0]}


@dataclass(frozen=True)
class TunerOptions:
    """What is passed on to the tuner."""

    policy: str | None = None
    seed: int = 0
    memory: Mapping[str, Any] | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The policy's own options, such as `risk`."""
    start: Mapping[str, float] | None = None
    """A setting shown to be safe under this cap. Default: a cautious estimate."""

    def check(self) -> None:
        """Refuse a policy or an option that does not exist, before any knob is touched."""
        Tuner({"knob": [0]}, 1.0, policy=self.policy, seed=self.seed, **self.extra)


class Governor:
    """Making one refuses a cap that cannot be met, and puts the knobs at a safe start.

    `heed` changes the cap while `run` runs. An infinite cap only measures. For work that
    `is_running` already, no cap is refused: the safest setting is better than none.
    """

    def __init__(
        self,
        controls: Knobs,
        sensor: Sensor,
        cap_w: float,
        options: TunerOptions,
        notify: Notify,
        *,
        is_running: bool = False,
    ) -> None:
        self.cap_w = self._cap_in_force_w = self._standing_cap_w = cap_w
        self._unmet_readings, self._remembered = 0, options.memory is not None
        self._controls, self._sensor, self._notify = controls, sensor, notify
        self._rapl_only = options.policy == RAPL_POLICY
        self.idle_w = self._measure_idle(math.inf if is_running else cap_w)
        spare_w = _START_SHARE * (cap_w - self.idle_w)
        start = options.start or controls.setting_within(spare_w / sensor.most_w_per_cpu)
        self.tuner = Tuner(
            controls.knobs or _NOTHING_TO_TURN,
            min(cap_w, sys.float_info.max),
            start=start or None,
            policy=options.policy if controls.knobs else "static",
            seed=options.seed,
            memory=options.memory,
            **(options.extra if controls.knobs else {}),
        )
        self.has_backstop = False
        self._protect()
        if self._rapl_only and not self.has_backstop:
            raise MachineError(
                "--policy rapl needs a RAPL limit that can be written: run under sudo on a whole "
                "package (or with --exclusive), and see `wattpace doctor`"
            )

    def heed(self, cap_w: float, standing_cap_w: float | None = None) -> None:
        """Take a new cap from the next interval on.

        Where it is a sprint's, the guard keeps the safe setting for the standing cap.
        """
        self.cap_w, self._standing_cap_w = cap_w, standing_cap_w or cap_w

    def describe(self) -> dict[str, object]:
        """Its part of a run's summary."""
        return {
            "remembered": self._remembered,
            "idle_w": self.idle_w,
            "sensor": self._sensor.describe(),
            "backstop": self.has_backstop,
            "knobs": self._controls.knobs,
        }

    def run(
        self,
        progress: Progress,
        wait_until: Callable[[float], bool],
        on_tick: Callable[[Tick, float, Status], None],
        *,
        interval_s: float = 1.0,
        wide_s: float = 0.0,
    ) -> None:
        """Govern until `wait_until` gives False. `on_tick` also gets the cap and the status."""

        def after_interval(tick: Tick) -> None:
            on_tick(tick, self._cap_in_force_w, self.tuner.status)
            self._meter_packages()
            if self.cap_w != self._cap_in_force_w:
                self.tuner.cap = self._cap_in_force_w = self.cap_w
                self._protect()
                server.apply(self.tuner.ask())

        server = LiveServer(
            self._controls,
            self._sensor,
            progress,
            interval_s=interval_s,
            wait_until=wait_until,
            on_tick=after_interval,
            wide_s=wide_s,
        )
        for step in govern(server, self.tuner):
            self._learn_other_draw(step.reading.watts)
            self._protect()
            self._report(step.fault)

    def _measure_idle(self, cap_w: float) -> float:
        self._controls.apply(self._controls.floor)
        self._meter_packages()
        idle_w = first_reading(self._sensor, below_w=cap_w)
        if idle_w >= cap_w:
            estimated = " (estimated)" if self._sensor.estimated else ""
            raise MachineError(
                f"--cap is {self.cap_w:g}W, but {idle_w:.1f} W{estimated} is drawn before the job "
                f"starts, with every knob at its lowest. The cap covers {self._sensor.covers}: "
                "raise it, or stop what else is running"
            )
        self._meter_packages()
        self._learn_other_draw(idle_w)
        return idle_w

    def _meter_packages(self) -> None:
        if self._controls.backstop:
            self._controls.backstop.measure()

    def _learn_other_draw(self, total_w: float | None) -> None:
        if self._controls.backstop and total_w is not None and not self._sensor.estimated:
            self._controls.backstop.learn(total_w)

    def _protect(self) -> None:
        if math.isfinite(self._cap_in_force_w):
            limit_w = self._cap_in_force_w * (_RAPL_POLICY_AIM if self._rapl_only else 1.0)
            if self._cap_in_force_w <= self._standing_cap_w:
                self._controls.leave_safe(self.tuner.safe_setting(), limit_w)
            self.has_backstop = self._controls.limit(self.tuner.ask(), limit_w)

    def _report(self, fault: Exception | None) -> None:
        status = self.tuner.status
        self._unmet_readings = self._unmet_readings + 1 if status is Status.CAP_UNMET else 0
        if status is Status.NO_READING:
            self._notify(f"no reading from {self._sensor.name}, as {self._sensor.problem}")
        elif status is Status.POLICY_FAILED:
            self._notify(f"{status.message}: {fault!r}")
        elif self._unmet_readings == _READINGS_TO_SHOW_CAP_UNMET:
            self._notify(
                f"the cap of {self._cap_in_force_w:g} W cannot be met: it is broken even at the "
                "safest setting, which is being held. Raise it, or stop what else draws power"
            )
