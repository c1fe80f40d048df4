"""Sensors that divide the growth of a counter by time: RAPL, and the model."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from wattpace.errors import InputError, MachineError
from wattpace.machine import sysfs
from wattpace.machine.rapl import Zone, read_zones
from wattpace.machine.sensors.base import Sample, Sensor, plausible

_MOST_W_PER_COUNTER = 3000.0  # more means that the counter was reset, not that it wrapped
_LONGEST_GAP_S = 120.0  # after which a counter could have wrapped twice


class EnergyCounter:
    """Watts from a count of microjoules."""

    def __init__(self, read_uj: Callable[[], int | None], range_uj: int | None = None) -> None:
        self._read_uj, self._range_uj = read_uj, range_uj
        self._last_uj, self._last_s = read_uj(), time.monotonic()

    def sample(self) -> Sample:
        """The mean since the last call, which is zero if the counter stood still."""
        before_uj, before_s = self._last_uj, self._last_s
        self._last_uj, self._last_s = self._read_uj(), time.monotonic()
        if before_uj is None or self._last_uj is None:
            return Sample(None, before_s)
        used_uj, elapsed_s = self._last_uj - before_uj, self._last_s - before_s
        if used_uj < 0:
            used_uj += self._range_uj or 0
        watts = used_uj / 1e6 / elapsed_s
        believable = 0 <= watts < _MOST_W_PER_COUNTER and elapsed_s < _LONGEST_GAP_S
        return Sample.mean(watts if believable else None, before_s, self._last_s)


def read_counter(path: Path) -> int | None:
    """A counter's file. One that another process is rewriting gets a moment to fill."""
    for _ in range(10):
        if (text := sysfs.read(path)) != "":
            return int(text) if text and text.isdigit() else None
        time.sleep(0.002)
    return None


class RaplSensor(Sensor):
    """The sum of zones that do not contain one another."""

    problem = "an energy counter is unreadable, has stopped or has jumped"

    def __init__(self, zones: Sequence[Zone], name: str = "rapl") -> None:
        self.name = name
        self.covers = "RAPL " + " + ".join(zone.name for zone in zones)
        self._counters = [
            EnergyCounter(
                partial(read_counter, zone.folder / "energy_uj"),
                sysfs.read_int(zone.folder / "max_energy_range_uj"),
            )
            for zone in zones
        ]
        # Some zones exist but never count. One that has counted and then stops is stale.
        self._has_counted = [False] * len(zones)

    @classmethod
    def open(cls, root: Path, choice: str, packages: Collection[int] | None) -> "RaplSensor":
        """`choice` is `psys`, `all`, or empty for `packages` (None: all) with their DRAM."""
        if choice not in ("", "all", "psys"):
            raise InputError(f"--sensor is 'rapl:{choice}': give rapl, rapl:all or rapl:psys")
        everything = read_zones(root)
        platform = [zone for zone in everything if zone.name.startswith("psys")]
        parts = [
            zone
            for zone in everything
            if (zone.is_package or zone.name == "dram")
            and (choice == "all" or packages is None or zone.package in packages)
        ]
        zones = platform if choice == "psys" else parts or platform
        if not zones:
            raise MachineError(
                "there is no such RAPL zone: on bare metal, try `sudo modprobe intel_rapl_msr`"
            )
        if any(sysfs.read(zone.folder / "energy_uj") is None for zone in zones):
            raise MachineError("only root may read RAPL's energy counters: run under sudo")
        return cls(zones, f"rapl:{choice}" if choice else "rapl")

    def sample(self) -> Sample:
        samples = [counter.sample() for counter in self._counters]
        total_w: float | None = 0.0
        for position, (watts, _) in enumerate(samples):
            if watts is None or (watts == 0 and self._has_counted[position]):
                total_w = None
            elif total_w is not None:
                total_w += watts
            self._has_counted[position] |= bool(watts)
        return Sample(plausible(total_w), samples[0].since_s)


class ModelSensor(Sensor):
    """Not a meter: idle + (peak − idle) × the whole machine's busy share."""

    name = "model"
    estimated = True

    def __init__(self, idle_w: float, peak_w: float, stat: Path = Path("/proc/stat")) -> None:
        if peak_w <= idle_w:
            raise InputError(f"--peak is {peak_w:g}W: give more than --idle, which is {idle_w:g}W")
        self._idle_w, self._span_w, self._stat = idle_w, peak_w - idle_w, stat
        self._cpu_count = os.cpu_count() or 1
        self.covers = f"the whole machine, estimated as {idle_w:g} W idle to {peak_w:g} W busy"
        self.most_w_per_cpu = self._span_w / self._cpu_count
        self._last = self._idle_time()

    def sample(self) -> Sample:
        (idle_before_s, before_s), self._last = self._last, self._idle_time()
        idle_s, now_s = self._last
        if idle_s is None or idle_before_s is None:
            return Sample(None, before_s)
        busy_share = 1 - (idle_s - idle_before_s) / (self._cpu_count * (now_s - before_s))
        watts = self._idle_w + self._span_w * min(max(busy_share, 0.0), 1.0)
        return Sample.mean(watts, before_s, now_s)

    def _idle_time(self) -> tuple[float | None, float]:
        # The kernel times idleness exactly, but only samples who is busy at each tick.
        fields = (sysfs.read(self._stat) or "").split()
        idle_s = sum(map(int, fields[4:6])) / os.sysconf("SC_CLK_TCK") if fields else None
        return idle_s, time.monotonic()
