"""A knob that is turned by writing values to files or to a driver."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

Writes = dict[str, str]
"""Values by target. A target is a file's path, or a GPU control named by `gpu`."""


@dataclass(frozen=True)
class Knob:
    """A name, its values (safest first), and what to write for each."""

    name: str
    values: list[float]
    writes: Callable[[float], Writes]


def spread(values: Iterable[int], count: int) -> list[int]:
    """At most `count` of the values in rising order, evenly spaced and with both ends."""
    ordered = sorted(set(values))
    if len(ordered) <= count:
        return ordered
    return [ordered[round(step * (len(ordered) - 1) / (count - 1))] for step in range(count)]
