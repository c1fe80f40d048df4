"""The lowest and highest values that an administrator allows each knob."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from wattpace.errors import InputError

PACKAGE_WATTS = "package_watts"
_ALWAYS_USABLE_W = 100.0  # firmware that means "no limit" sets thousands of watts


@dataclass(frozen=True)
class Bounds:
    """Values by knob. A floor may also hold `package_watts`, the lowest RAPL limit."""

    floor: Mapping[str, float] = field(default_factory=dict)
    ceiling: Mapping[str, float] = field(default_factory=dict)
    keeps_usable: bool = False
    """Where the floor is silent, leave a tenth of the CPU time and a quarter of a RAPL limit."""
    usable_share: float = 0.1
    """That tenth."""

    @property
    def quota_shares(self) -> tuple[float, float]:
        """The least and the most of its CPU time that the job may be held to."""
        least = self.floor.get("cpu_quota", self.usable_share if self.keeps_usable else 0.0)
        return least, self.ceiling.get("cpu_quota", 1.0)

    def narrow(self, knobs: Mapping[str, list[float]]) -> dict[str, list[float]]:
        """The knobs with only the values allowed."""
        for option, names in (
            ("--floor", self.floor.keys() - {PACKAGE_WATTS}),
            ("--ceiling", self.ceiling.keys()),
        ):
            if unknown := names - knobs.keys():
                raise InputError(
                    f"{option} names {min(unknown)}, which is not turned here: "
                    f"choose among {', '.join(knobs) or 'none'}"
                )
        floor = {**self.floor, "cpu_quota": self.quota_shares[0]}
        narrowed = {}
        for name, values in knobs.items():
            least, most = floor.get(name, 0.0), self.ceiling.get(name, math.inf)
            narrowed[name] = [value for value in values if least <= value <= most]
            if not narrowed[name]:
                raise InputError(
                    f"--floor and --ceiling leave {name} no value: "
                    f"keep one of {', '.join(f'{value:g}' for value in values)}"
                )
        return narrowed

    def only(self, *names: str) -> "Bounds":
        """Those of these knobs."""
        floor, ceiling = (
            {knob: value for knob, value in values.items() if knob in names}
            for values in (self.floor, self.ceiling)
        )
        return replace(self, floor=floor, ceiling=ceiling)

    def without(self, *names: str) -> "Bounds":
        """Those of the other knobs."""
        return self.only(*{*self.floor, *self.ceiling}.difference(names))

    def least_package_w(self, found_w: float) -> float:
        """The lowest RAPL limit for a package whose limit was found at so many watts."""
        usable_w = min(found_w / 4, _ALWAYS_USABLE_W)
        return self.floor.get(PACKAGE_WATTS, usable_w if self.keeps_usable else 0.0)


UNBOUNDED = Bounds()


def parse_bounds(text: str | None, option: str) -> dict[str, float]:
    """The values in a text such as `cpu_ghz=1.2,cores=4`."""
    values = {}
    for item in filter(None, map(str.strip, (text or "").split(","))):
        name, _, number = map(str.strip, item.partition("="))
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if name in values or not 0 <= value < math.inf:
            raise InputError(
                f"{option} holds {item!r}: give each knob once, as in cpu_ghz=1.2,cpu_quota=0.5"
            )
        values[name] = value
    return values
