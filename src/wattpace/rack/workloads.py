"""What a server runs: a Markov chain of gains, a recorded trace of gains, or a queue."""

from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from wattpace.errors import InputError
from wattpace.rack.checked import Checked, Numbers, Positive

MAX_CHAIN_STATES = 500
MAX_GAIN = 1e12  # servers hold gains in single precision, and learners square them
_ROW_SUM_TOLERANCE = 1e-6

Rate = Annotated[float, Field(ge=0, le=1e6)]


class Chain(Checked):
    """A Markov chain. A sprint in state `i` gains `gains[i]`. Servers start in a random state."""

    gains: Numbers
    transitions: Numbers

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_gains(self.gains)
        states = len(self.gains)
        if states > MAX_CHAIN_STATES:
            raise InputError(f"the chain has {states} states: give at most {MAX_CHAIN_STATES}")
        if self.transitions.shape != (states, states):
            raise InputError(
                f"transitions has shape {self.transitions.shape}: "
                f"give {states} rows of {states}, one for each gain"
            )
        for number, row in enumerate(self.transitions, start=1):
            if row.min() < 0 or abs(row.sum() - 1) > _ROW_SUM_TOLERANCE:
                found = f"holds {row.min():g}" if row.min() < 0 else f"sums to {row.sum():.7g}"
                raise InputError(
                    f"row {number} of transitions {found}: give probabilities that sum to 1"
                )
        return self


class Trace(Checked):
    """One gain a round, repeated for ever. Servers start at random, unless they are `aligned`."""

    gains: Numbers
    scale: Positive | None = None  # what the gains are divided by; their largest by default

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scale is None and self.gains.max() <= 0:
            raise InputError("no gain is above 0, so there is nothing to sprint for")
        _check_gains(self.scaled_gains)
        return self

    @property
    def scaled_gains(self) -> NDArray[np.float64]:
        return self.gains / (self.scale or self.gains.max())


class Queue(Checked):
    """Poisson arrivals and departures, in tasks a round. Servers start with no task waiting."""

    arrival_rate: Rate
    service_rate: Rate
    sprint_service_rate: Rate
    cost: Annotated[float, Field(gt=0, le=1e6)] = 0.02  # of each task that waits after a round
    # The longest queue that an agent tells apart from longer ones.
    seen_up_to: Annotated[int, Field(ge=1, le=10_000_000)] | None = None

    @property
    def longest_seen(self) -> int:
        """`seen_up_to`, or by default the tasks that one sprint adds to the service."""
        return self.seen_up_to or max(10, round(self.sprint_service_rate - self.service_rate))

    def growth(self, sprinting: bool) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The values that a round's arrivals minus departures take, and their probabilities."""
        fewest_in, arrivals = _poisson(self.arrival_rate)
        fewest_out, out = _poisson(self.sprint_service_rate if sprinting else self.service_rate)
        probabilities = np.convolve(arrivals, out[::-1])
        lowest = fewest_in - (fewest_out + len(out) - 1)
        return lowest + np.arange(len(probabilities)), probabilities


Workload = Chain | Trace | Queue


def _check_gains(gains: NDArray[np.float64]) -> None:
    if gains.ndim != 1:
        raise InputError("gains is not one list of numbers: give it as [0.1, 0.5, ...]")
    if (wrong := (gains < 0) | (gains > MAX_GAIN)).any():
        place = int(np.argmax(wrong))
        raise InputError(f"gain #{place + 1} is {gains[place]:g}: give 0 to {MAX_GAIN:g}")


def _poisson(rate: float) -> tuple[int, NDArray[np.float64]]:
    """The lowest count that matters, and the probabilities from there. Under 1e-11 is left out."""
    if rate == 0:
        return 0, np.ones(1)
    reach = 7 * rate**0.5 + 10
    counts = np.arange(max(0, int(rate - reach)), int(rate + reach) + 1)
    log_weights = np.cumsum(np.log(rate / np.maximum(counts, 1)))
    weights = np.exp(log_weights - log_weights.max())
    return int(counts[0]), weights / weights.sum()


def _chain(weight: Callable[[Any, Any], Any]) -> Chain:
    weights = np.fromfunction(weight, (10, 10))
    return Chain(gains=np.arange(1, 11) / 10, transitions=weights / weights.sum(1, keepdims=True))


def _birth_death(up: float) -> Chain:
    return _chain(
        lambda i, j: up * (j == np.minimum(i + 1, 9)) + (1 - up) * (j == np.maximum(i - 1, 0))
    )


def _queue(arrivals: float, service: float, sprint_service: float, seen_up_to: int) -> Queue:
    return Queue(
        arrival_rate=arrivals,
        service_rate=service,
        sprint_service_rate=sprint_service,
        seen_up_to=seen_up_to,
    )


# Tables 4.1 and 4.2 of the PACS thesis, with states numbered from 0.
BUILT_IN: dict[str, Workload] = {
    "M1": _birth_death(0.5),
    "M2": _birth_death(0.6),
    "M3": _birth_death(0.4),
    "M4": _chain(lambda i, j: abs(j - i) + 1),
    "M5": _chain(lambda i, j: 1 / (abs(j - i) + 1)),
    "M6": _chain(lambda i, j: 1 / (j + 1)),
    "M7": _chain(lambda i, j: (j + 1) ** 2),
    "M8": _chain(lambda i, j: np.ones_like(j)),
    "Q1": _queue(36, 41, 86, 40),
    "Q2": _queue(43, 44, 112, 50),
    "Q3": _queue(27, 25, 75, 35),
    "Q4": _queue(12, 11, 32, 20),
}


def as_workload(value: object) -> Workload:
    """A workload from itself, a built-in name, or a table of one kind's keys."""
    if isinstance(value, Workload):
        return value
    if isinstance(value, dict):
        # The kind that shares most keys, so that a misspelt key is reported against the right one.
        kinds: list[type[Workload]] = [Trace, Chain, Queue]
        return max(kinds, key=lambda kind: len(value.keys() & kind.model_fields))(**value)
    if isinstance(value, str) and value.upper() in BUILT_IN:
        return BUILT_IN[value.upper()]
    raise InputError(f"{value!r:.60} is unknown: give M1 to M8, Q1 to Q4, a Chain, Trace or Queue")
