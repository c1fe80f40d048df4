"""A GPU job's progress with no help from the job: the clock cycles in which its GPUs ran."""

from collections.abc import Callable, Sequence

from wattpace.machine.cards import Card


class Activity:
    """Every cycle counts, so it overstates what a lower clock costs a memory-bound job."""

    def __init__(self, cards: Callable[[], Sequence[Card]]) -> None:
        self._cards = cards
        self._looks_ghz: list[float] = []

    def look(self) -> None:
        """A clock under a power limit swings by several per cent, which more looks even out."""
        each_ghz = [ghz for card in self._cards() if (ghz := card.busy_ghz()) is not None]
        self._looks_ghz += [sum(each_ghz)] if each_ghz else []

    def take_ghz(self) -> float | None:
        """The sum over the GPUs since the last call. None if no GPU tells, as under MIG."""
        if not self._looks_ghz:
            self.look()
        looks_ghz, self._looks_ghz = self._looks_ghz, []
        return sum(looks_ghz) / len(looks_ghz) if looks_ghz else None
