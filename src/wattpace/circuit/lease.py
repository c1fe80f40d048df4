"""The lease protocol, at both ends. No I/O, and each end is told the time by its own clock.

A node holds its lease for a while, and then its fallback share. A lease above the fallback borrows,
and one below it lends. Lending outlasts borrowing, so when messages stop, the borrowers are back at
their fallback before any lender takes its own again.

Each answer of a node bears a new ticket, and a grant counts only if it quotes the latest. So an
answer tells the head all that the node may hold: every earlier grant has been applied or is void.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

BORROW_S, LEND_S = 5.0, 12.0
DRIFT = 1.01
"""One clock may run so many times as fast as another."""
ACT_S = 1.0
"""Within so long a node's governor heeds a lease's end, or its guard has taken over."""
HORIZON_S = BORROW_S * DRIFT + ACT_S
"""By then, all borrowing granted so far is over."""
_IN_FLIGHT_S = 0.1  # an answer may take so long, and still show its lease as ending in time
_KEEP_STORED_S = 60.0

Figure = Annotated[float, Field(ge=0, le=1e12)]


class Lease(NamedTuple):
    """So many watts until a time, and then the fallback share."""

    watts: float
    until_s: float
    fallback_w: float

    def at(self, now_s: float) -> float:
        """The watts in force."""
        return self.watts if now_s < self.until_s else self.fallback_w


class Hold(NamedTuple):
    """What a node's governor is given."""

    now_w: float
    lasting_w: float
    """What its guard holds after a kill."""


class Share(NamedTuple):
    """What a node keeps on disk."""

    fallback_w: float
    first_w: float
    """What it holds at first after a restart, since it may have lent the rest."""


@dataclass(frozen=True, slots=True)
class Grant:
    """From the head to a node."""

    ticket: str
    watts: Figure
    fallback_w: Figure
    for_s: Figure
    """How long borrowing lasts, from when the ticket was issued."""
    may_raise: bool
    """If not, the node takes only what leaves it holding no more than before, at every time."""


@dataclass(frozen=True, slots=True)
class Standing:
    """From a node to the head."""

    ticket: str
    lease_w: Figure
    left_s: Figure
    fallback_w: Figure
    applied_w: Figure
    """What its governor is at, which follows the lease."""
    applied_lasting_w: Figure


class Holder:
    """A node's end.

    Args:
        share: As it was last stored. A node that nothing caps has its worst case for both.
        store: Puts a share on disk, or raises.
        new_ticket: Gives a text that it has never given before.
    """

    def __init__(
        self,
        share: Share,
        now_s: float,
        store: Callable[[Share], None],
        new_ticket: Callable[[], str],
    ) -> None:
        self._share, self._stored_s = share, now_s
        self._store, self._new_ticket = store, new_ticket
        self._ticket, self._issued_s = new_ticket(), now_s
        self.lease = Lease(share.first_w, now_s + LEND_S, share.fallback_w)

    def hold(self, now_s: float) -> Hold:
        """What the governor should be at."""
        watts = self.lease.at(now_s)
        return Hold(watts, min(watts, self.lease.fallback_w))

    def accept(self, grant: Grant, now_s: float) -> bool:
        """Take the grant, unless it is late or repeated."""
        if grant.ticket != self._ticket:
            return False
        watts, fallback_w, old = grant.watts, grant.fallback_w, self.lease
        until_s = self._issued_s + min(grant.for_s, BORROW_S)
        if not grant.may_raise:
            watts, fallback_w = min(watts, old.at(now_s)), min(fallback_w, old.fallback_w)
            until_s = min(until_s, old.until_s) if watts > old.fallback_w else until_s
        if watts <= fallback_w:
            until_s = now_s + LEND_S
        self._keep(Share(fallback_w, min(watts, fallback_w)), now_s)
        self.lease, self._ticket = Lease(watts, until_s, fallback_w), self._new_ticket()
        return True

    def standing(self, applied: Hold, now_s: float) -> Standing:
        """The answer to the head, which voids every grant still on its way."""
        self._ticket, self._issued_s, lease = self._new_ticket(), now_s, self.lease
        left_s = max(lease.until_s - now_s, 0.0)
        return Standing(self._ticket, lease.at(now_s), left_s, lease.fallback_w, *applied)

    def tidy(self, now_s: float) -> None:
        """Now and then, so that a restart does not honour a loan that is long over."""
        self._keep(Share(self.lease.fallback_w, self.hold(now_s).lasting_w), now_s)

    def _keep(self, share: Share, now_s: float) -> None:
        # A rise can wait, which spares the disk a write for each lease.
        old, is_due = self._share, now_s > self._stored_s + _KEEP_STORED_S
        is_needed = share.fallback_w != old.fallback_w or share.first_w < old.first_w
        if is_needed or (is_due and share != old):
            self._store(share)
            self._share, self._stored_s = share, now_s


class Account:
    """The head's end, for one node: every lease that it may be holding.

    Until it answers, it may also have borrowed up to `most_w` from an earlier head.
    """

    def __init__(self, fallback_w: float, most_w: float, now_s: float) -> None:
        self._possible = [Lease(max(most_w, fallback_w), now_s + HORIZON_S, fallback_w)]
        self.fallback_w = fallback_w
        """The highest that it may have on disk."""
        self.ticket: str | None = None
        self.heard_s = -math.inf

    def hear(self, standing: Standing, asked_s: float, heard_s: float) -> None:
        """Take the answer to the latest message sent."""
        lease_w, fallback_w = standing.lease_w, standing.fallback_w
        if lease_w > fallback_w:
            until_s = heard_s + standing.left_s * DRIFT + ACT_S
        else:
            until_s = asked_s + standing.left_s / DRIFT
        applied = Lease(standing.applied_w, heard_s + ACT_S, standing.applied_lasting_w)
        self._possible = [Lease(lease_w, until_s, fallback_w), applied]
        self.fallback_w = max(fallback_w, applied.fallback_w)
        self.ticket, self.heard_s = standing.ticket, heard_s

    def committed_w(self, now_s: float) -> float:
        """The most that it may hold at any time from now to the horizon."""
        most_w = 0.0
        for watts, until_s, fallback_w in self._possible:
            if now_s < until_s and watts > most_w:
                most_w = watts
            if until_s <= now_s + HORIZON_S and fallback_w > most_w:
                most_w = fallback_w
        return most_w

    def may_borrow_past(self, end_s: float) -> bool:
        """Whether it could still be above its fallback once that time has been acted on."""
        return any(w > f and until_s > end_s + ACT_S for w, until_s, f in self._possible)

    def grant(
        self, watts: float, fallback_w: float, now_s: float, end_s: float, *, may_raise: bool
    ) -> Grant:
        """Spend the ticket. From now the grant counts as held, whether or not it arrives.

        Borrowing is over by `end_s`.
        """
        assert self.ticket is not None
        for_s = min(max(end_s - self.heard_s - _IN_FLIGHT_S, 0.0) / DRIFT, BORROW_S)
        grant, self.ticket = Grant(self.ticket, watts, fallback_w, for_s, may_raise), None
        if may_raise:
            borrowed_until_s = self.heard_s + for_s * DRIFT + ACT_S
            until_s = borrowed_until_s if watts > fallback_w else now_s + LEND_S / DRIFT
            self._possible.append(Lease(watts, until_s, fallback_w))
            self.fallback_w = max(self.fallback_w, fallback_w)
        return grant
