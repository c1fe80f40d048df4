"""The head's decisions: who should have what, and how much of that is safe to grant yet.

No I/O and no clock, so that the model and the live head run the same code.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wattpace.circuit.demand import Need
from wattpace.circuit.lease import Account, Grant, Standing
from wattpace.control.divide import Claim, divide

SILENT_S = 2.5
_ROUNDS_S, _REQUESTS_PER_S = (0.125, 1.0), 200
_ROUNDING_W = 1e-6
_LEASE_BAND, _FALLBACK_BAND = 0.01, 0.03

Known = dict[str, tuple[float, float]]
"""By node, the highest fallback that it may have, and its most. A head keeps this on disk."""


def round_s(nodes: int) -> float:
    """Short, so that a node that wakes soon has its share, unless the nodes are many."""
    return min(max(nodes / _REQUESTS_PER_S, _ROUNDS_S[0]), _ROUNDS_S[1])


@dataclass(frozen=True)
class Member:
    """One node, as the operator describes it."""

    key: str
    limits: tuple[str, ...]
    """Every limit that it draws through, the outermost first."""
    guaranteed_w: float = 0.0
    priority: int = 0
    weight: float = 1.0
    worst_case_w: float | None = None
    """What it counts at until it first answers. Default: its share."""
    is_off: bool = False


class Budget(NamedTuple):
    """What one limit leaves its nodes."""

    now_w: float
    lasting_w: float
    """At all times to come, as far as is known. The fallback shares add up to this."""


@dataclass(slots=True)
class Seat:
    """All that the head knows of one node."""

    member: Member
    account: Account | None = None
    """None until it has answered some head."""
    standing: Standing | None = None
    need: Need | None = None
    is_stuck: bool = False
    """It answers, but cannot hold a lease."""
    restores_itself: bool = False
    """It lets go of its cap after a silence."""
    most_w: float = 0.0
    is_answering: bool = False
    counted_w: float = 0.0
    """The most that it may hold, as of the last round."""
    fallback_w: float = 0.0
    """Its fallback share, or the one that it is being moved to."""

    @property
    def least_w(self) -> float:
        """The least that the head can hold it to."""
        is_governed = self.is_answering and not self.is_stuck
        return self.need.least_w if self.need and is_governed else self.fallback_w

    def watts(self, now_s: float) -> float | None:
        """Its latest reading, if it is answering and has one."""
        return self.need.watts if self.need and self.answers(now_s) else None

    def answers(self, now_s: float) -> bool:
        """Whether it has been heard lately."""
        return self.account is not None and now_s - self.account.heard_s < SILENT_S


class Allocator:
    """`store` is called, and must succeed, before any node's fallback is raised."""

    def __init__(self, known: Known, store: Callable[[Known], None]) -> None:
        self._known, self._store = known, store
        self.seats: dict[str, Seat] = {}
        self._listed: list[Seat] = []
        self._under: dict[str, list[int]] = {}

    def arrange(self, members: Sequence[Member], now_s: float) -> None:
        """Say who is on the circuit. A node that is left out no longer counts."""
        old, self.seats, under = self.seats, {}, dict[tuple[int, str], list[int]]()
        for index, member in enumerate(members):
            seat = self.seats[member.key] = old.get(member.key) or Seat(member)
            seat.member = member
            if seat.account is None and member.key in self._known:
                fallback_w, seat.most_w = self._known[member.key]
                seat.account = Account(fallback_w, seat.most_w, now_s)
            for depth, limit in enumerate(member.limits):
                under.setdefault((-depth, limit), []).append(index)
        self._listed = list(self.seats.values())
        self._under = {limit: indices for (_, limit), indices in sorted(under.items())}

    def seats_under(self, limit: str) -> list[Seat]:
        """The nodes that draw through it."""
        return [self._listed[index] for index in self._under.get(limit, ())]

    def hear(
        self, key: str, standing: Standing, need: Need, asked_s: float, heard_s: float
    ) -> Seat:
        """Take a node's answer to the latest message that it was sent."""
        seat = self.seats[key]
        seat.account = seat.account or Account(0.0, 0.0, heard_s)
        seat.account.hear(standing, asked_s, heard_s)
        seat.standing, seat.need, seat.most_w = standing, need, need.most_w
        return seat

    def round(
        self, budgets: Mapping[str, Budget], now_s: float, end_s: float = math.inf
    ) -> dict[str, Grant]:
        """A grant for each node that has answered since its last one.

        `end_s` is when the budgets drop to their lasting watts, if that is known.
        """
        seats = self._listed
        for seat in seats:
            seat.is_answering = seat.answers(now_s)
        lasting_w = {limit: budgets[limit].lasting_w for limit in self._under}
        fallbacks_w = self._plan_fallbacks(seats, lasting_w)
        for seat in seats:
            seat.counted_w = _counted_w(seat, now_s)
        caps_w = {limit: budgets[limit].now_w for limit in self._under}
        if end_s < math.inf and any(s.account and s.account.may_borrow_past(end_s) for s in seats):
            caps_w = lasting_w
        targets_w = self._divide(caps_w, [_claim(seat) for seat in seats])

        # Watts are taken before they are given: a raise comes only out of what nobody may hold.
        room_w = self._room_w(caps_w, [seat.counted_w for seat in seats])
        fallback_room_w = self._room_w(lasting_w, fallbacks_w)
        grants = {}
        for seat, target_w, had_w in zip(seats, targets_w, fallbacks_w, strict=True):
            account, standing, need = seat.account, seat.standing, seat.need
            if not (seat.is_answering and account and account.ticket and standing and need):
                continue
            if 0 < target_w - standing.lease_w < _LEASE_BAND * (target_w - need.least_w):
                target_w = standing.lease_w
            limits = seat.member.limits
            may_raise = all(room_w[limit] > -_ROUNDING_W for limit in limits)
            watts, fallback_w = target_w, seat.fallback_w
            if seat.is_stuck:
                watts, fallback_w, may_raise = standing.lease_w, standing.fallback_w, False
            elif may_raise:
                watts = _raised(seat.counted_w, watts, room_w, limits)
                fallback_w = _raised(had_w, fallback_w, fallback_room_w, limits)
                seat.counted_w = max(seat.counted_w, watts)
            grant = account.grant(watts, fallback_w, now_s, end_s, may_raise=may_raise)
            grants[seat.member.key] = grant
        self._write_ahead(seats)
        return grants

    def _plan_fallbacks(self, seats: list[Seat], lasting_w: Mapping[str, float]) -> list[float]:
        """Set the shares to move to, and return those that the nodes may have now."""
        had_w = [_fallback_w(seat) for seat in seats]
        leasts_w = [seat.need.least_w for seat in seats if seat.need]
        usual_w, claims = sum(leasts_w) / max(len(leasts_w), 1), []
        for seat, watts in zip(seats, had_w, strict=True):
            member, need = seat.member, seat.need
            if watts is None:
                claims.append(
                    Claim(math.inf, usual_w, math.inf, member.guaranteed_w, 0, member.weight)
                )
            elif seat.is_answering and need and not seat.is_stuck:
                # Priority plays no part: it would starve the others while the head is away.
                bounds = need.least_w, need.most_w, member.guaranteed_w
                claims.append(Claim(math.inf, *bounds, 0, member.weight))
            else:
                claims.append(Claim(watts, watts, watts))
        planned_w = self._divide(lasting_w, claims)
        # Each change is a write to a node's disk, so the shares stay while they are near enough.
        kept_w = [
            seat.fallback_w if claim.least_w < claim.most_w else watts
            for seat, claim, watts in zip(seats, claims, planned_w, strict=True)
        ]
        is_near = all(
            abs(a - b) <= _FALLBACK_BAND * b for a, b in zip(kept_w, planned_w, strict=True)
        )
        fits = min(self._room_w(lasting_w, kept_w).values(), default=0.0) > -_ROUNDING_W
        for seat, watts in zip(seats, kept_w if is_near and fits else planned_w, strict=True):
            seat.fallback_w = watts
        return [s.fallback_w if w is None else w for s, w in zip(seats, had_w, strict=True)]

    def _divide(self, caps_w: Mapping[str, float], claims: list[Claim]) -> list[float]:
        """From the innermost limit outwards, a node's share becomes the most that it can claim.

        So priorities and weights hold across the whole circuit, and not only within one limit.
        """
        claims = list(claims)
        for limit, indices in self._under.items():
            shares_w = divide(caps_w[limit], [claims[index] for index in indices])
            for index, share_w in zip(indices, shares_w, strict=True):
                demand_w, least_w, _, *terms = claims[index]
                claims[index] = Claim(demand_w, min(least_w, share_w), share_w, *terms)  # type: ignore[arg-type]
        return [claim.most_w for claim in claims]

    def _room_w(self, caps_w: Mapping[str, float], held_w: Sequence[float]) -> dict[str, float]:
        return {
            limit: caps_w[limit] - sum(held_w[index] for index in indices)
            for limit, indices in self._under.items()
        }

    def _write_ahead(self, seats: list[Seat]) -> None:
        known = {
            s.member.key: (s.most_w if s.restores_itself else s.account.fallback_w, s.most_w)
            for s in seats
            if s.account
        }
        if known != self._known:
            self._store(known)
            self._known = known


def _fallback_w(seat: Seat) -> float | None:
    """None for a node of which nothing is known."""
    if seat.member.is_off and not seat.is_answering:
        return 0.0
    if seat.account is None:
        return seat.member.worst_case_w
    return (
        seat.most_w if seat.restores_itself and not seat.is_answering else seat.account.fallback_w
    )


def _counted_w(seat: Seat, now_s: float) -> float:
    fallback_w = _fallback_w(seat)
    if fallback_w is None:
        return seat.fallback_w
    is_gone = not seat.is_answering and (seat.member.is_off or seat.restores_itself)
    return fallback_w if is_gone or seat.account is None else seat.account.committed_w(now_s)


def _claim(seat: Seat) -> Claim:
    member, need = seat.member, seat.need
    if seat.is_answering and need and not seat.is_stuck:
        terms = member.guaranteed_w, member.priority, member.weight
        return Claim(need.demand_w, need.least_w, need.most_w, *terms)
    # What an earlier head may have lent it holds up raises, but is no reason to cut anyone.
    watts = seat.counted_w if seat.standing else seat.fallback_w
    return Claim(watts, watts, watts)


def _raised(from_w: float, to_w: float, room_w: dict[str, float], limits: Sequence[str]) -> float:
    """As far as there is room, which is then spent."""
    if to_w <= from_w + _ROUNDING_W / 1e6:
        return to_w
    step_w = max(min(to_w - from_w, *(room_w[limit] for limit in limits)), 0.0)
    for limit in limits:
        room_w[limit] -= step_w
    return to_w if to_w - from_w - step_w < _ROUNDING_W / 1e3 else from_w + step_w
