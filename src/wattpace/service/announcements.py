"""What the coordinator tells an agent, as lines of JSON. Nothing goes the other way."""

from dataclasses import dataclass
from typing import Literal

from wattpace.rack.priced.bulletin import Bulletin

STREAM_PATH = "/v1/announcements"


@dataclass(frozen=True)
class Seat:
    """A server's place in an epoch. It comes before the epoch's first round."""

    number: int | None
    """None for a server that joins with the next epoch."""
    nominal_w: float
    sprint_w: float
    bulletin: Bulletin


@dataclass(frozen=True)
class Round:
    """Comes as a round starts, and again if an emergency cuts it short."""

    number: int
    state: Literal["open", "recovery", "paused"]
    """The coordinator pauses the rack when it cannot watch it."""
    calm: int
    """How many open rounds came straight before."""
    length_s: float
    ends_s: float
    """On the coordinator's clock."""


@dataclass(frozen=True)
class Announcement:
    """One line. The first of a stream gives the coordinator's clock."""

    round: Round
    seat: Seat | None = None
    clock_s: float | None = None
    balance: float = 0.0
    """This server's own, as the round starts. It is 0 in an epoch with no allowance."""
