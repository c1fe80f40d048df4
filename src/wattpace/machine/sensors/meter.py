"""Meters that must be asked, and may be slow to answer: a BMC, a UPS, a source, a hwmon channel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wattpace.errors import MachineError, WattpaceError
from wattpace.machine.sensors.base import Sensor, plausible
from wattpace.machine.sensors.polled import PolledSensor

# What is assumed of any BMC until its readings show otherwise.
BMC_AVERAGING_S, BMC_REFRESH_S, BMC_PERIOD_S = 1.0, 20.0, 0.5


@dataclass(frozen=True)
class Meter:
    """What `Sensor` says of its attributes, and `PolledSensor` of its arguments, holds here."""

    name: str
    covers: str
    read_w: Callable[[], float | None]
    close: Callable[[], None] = lambda: None
    leaves_out: str = ""
    covers_cpus: bool = True
    is_whole_machine: bool = False
    estimated: bool = False
    least_period_s: float = 0.0
    lag_s: float = 0.0
    refresh_s: float = 0.0


def polled(meters: Sequence[Meter], period_s: float, lag_s: float | None = None) -> Sensor:
    """The meters as one sensor, which closes them. `lag_s` is the user's word on their delay.

    They are added up at each poll, because one of several may rightly read zero, as a power supply
    on standby does. A total of zero is unknown.
    """

    def total_w() -> float | None:
        return meters[0].read_w() if len(meters) == 1 else sum(map(_share_w, meters))

    def close() -> None:
        for meter in meters:
            meter.close()

    refresh_s = max(meter.refresh_s for meter in meters)
    sensor = PolledSensor(
        total_w,
        name="+".join(meter.name for meter in meters),
        covers=" plus ".join(meter.covers for meter in meters),
        period_s=max(period_s, *(meter.least_period_s for meter in meters)),
        lag_s=max(meter.lag_s for meter in meters) if lag_s is None else lag_s,
        refresh_s=refresh_s if lag_s is None or not refresh_s else lag_s,
        on_close=close,
    )
    sensor.covers_cpus = any(meter.covers_cpus for meter in meters)
    sensor.estimated = any(meter.estimated for meter in meters)
    sensor.leaves_out = meters[0].leaves_out if all(meter.leaves_out for meter in meters) else ""
    return sensor


def _share_w(meter: Meter) -> float:
    try:
        watts = meter.read_w()
    except WattpaceError as error:
        raise MachineError(f"{meter.name}: {error}") from error
    if watts is None or (watts != 0 and plausible(watts) is None):
        raise MachineError(f"{meter.name}: {Sensor.problem}")
    return watts
