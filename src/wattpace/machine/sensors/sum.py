"""The sum of several sensors."""

import math
import time
from collections.abc import Sequence

from wattpace.machine.sensors.base import Sample, Sensor


class Sum(Sensor):
    """Sensors that cover different parts. The sum is unknown when any part is."""

    def __init__(self, sensors: Sequence[Sensor], name: str | None = None) -> None:
        self.parts: list[Sensor] = [part for sensor in sensors for part in parts_of(sensor)]
        """The sensors that are added. None of them is a sum."""
        self.latest = [Sample(None, time.monotonic())] * len(self.parts)
        """Each part's share of the latest sample. To sample a part would cut its window short."""
        self.name = name or "+".join(sensor.name for sensor in sensors)
        self.covers = " plus ".join(sensor.covers for sensor in sensors)
        self.covers_cpus = any(part.covers_cpus for part in self.parts)
        self.estimated = any(part.estimated for part in self.parts)
        self.is_counter = all(part.is_counter for part in self.parts)
        self.refresh_s = max(part.refresh_s for part in self.parts)
        self.lag_s = max(part.lag_s for part in self.parts)
        self.most_w_per_cpu = max(part.most_w_per_cpu for part in self.parts)

    @property
    def is_starting(self) -> bool:
        return any(part.is_starting for part in self.parts)

    def sample(self) -> Sample:
        self.latest = [part.sample() for part in self.parts]
        for part, sample in zip(self.parts, self.latest, strict=True):
            if sample.watts is None:
                self.problem = f"{part.name}: {part.problem}"
                return Sample(None, time.monotonic())
        total_w = math.fsum(sample.watts or 0 for sample in self.latest)
        return Sample(total_w, min(sample.since_s for sample in self.latest))

    def close(self) -> None:
        for part in self.parts:
            part.close()


def parts_of(sensor: Sensor) -> list[Sensor]:
    """A sum's parts, or else the sensor itself."""
    return sensor.parts if isinstance(sensor, Sum) else [sensor]
