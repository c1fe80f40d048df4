"""The one knob that a goal turns. It is a ceiling, so whatever holds the cap may go lower."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from wattpace.machine import gpu
from wattpace.machine.cards import NvidiaCard
from wattpace.machine.knobs.bounds import Bounds
from wattpace.machine.knobs.devices import GPU_WATTS, Devices
from wattpace.machine.knobs.knob import Knob, Writes
from wattpace.machine.restore.journal import Journal

GPU_MHZ = "gpu_mhz"
_STEPS = 100


@dataclass(frozen=True)
class Dial:
    """A name, its values in rising order, and how to go to one."""

    name: str
    values: Sequence[float]
    turn: Callable[[float], None]
    released: Writes = field(default_factory=dict)
    """What the guard writes for full speed, where that cannot break a cap."""


def knob_dial(knob: Knob, values: Sequence[float], journal: Journal) -> Dial:
    """For a knob that nothing else turns."""
    top = knob.writes(values[-1])
    return Dial(knob.name, values, lambda value: journal.write(knob.writes(value)), top)


def gpu_dial(
    devices: Devices, journal: Journal, required: Collection[str], bounds: Bounds
) -> Dial | None:
    """The GPUs' clock, which also saves where they draw less than any limit. Or else that limit."""
    cards = [card for card in devices.chosen if isinstance(card, NvidiaCard)]
    may_lock = cards and len(cards) == len(devices.chosen) and (not required or GPU_MHZ in required)
    if may_lock:
        each_mhz = {card: gpu.lockable_mhz(card.gpu) for card in cards}
        if all(each_mhz.values()):
            return _clock_dial(each_mhz, devices, journal, bounds)
    if not (ranges_w := devices.gpu_ranges_w()):
        return None
    least_w, most_w = round(min(ranges_w)[0]), max(most for _, most in ranges_w)
    values = [*range(least_w, round(most_w), max(round(most_w / _STEPS), 1)), most_w]
    return Dial(GPU_WATTS, values, devices.set_ceiling)


def _clock_dial(
    each_mhz: dict[NvidiaCard, list[int]], devices: Devices, journal: Journal, bounds: Bounds
) -> Dial:
    targets = {card: f"{gpu.PREFIX}{card.gpu.uuid}/{GPU_MHZ}" for card in each_mhz}
    journal.track(targets.values())

    def turn(ceiling_mhz: float) -> None:
        writes = dict.fromkeys(targets.values(), "")
        for card, own_mhz in each_mhz.items():
            if ceiling_mhz < max(own_mhz) and card in devices.own_cards:
                below = (mhz for mhz in own_mhz if mhz <= ceiling_mhz)
                writes[targets[card]] = str(max(below, default=min(own_mhz)))
        journal.write(writes)

    values = sorted({float(mhz) for own_mhz in each_mhz.values() for mhz in own_mhz})
    values = bounds.only(GPU_MHZ).narrow({GPU_MHZ: values})[GPU_MHZ]
    return Dial(GPU_MHZ, values, turn, dict.fromkeys(targets.values(), ""))
