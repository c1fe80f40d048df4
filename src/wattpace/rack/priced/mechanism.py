"""The coordinator's side: noised counts in, bulletins out. It never holds private data."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError

from wattpace.errors import InputError
from wattpace.rack.checked import Checked, Count, Positive
from wattpace.rack.priced.bulletin import Bulletin
from wattpace.rack.priced.steering import Search, Tracker, best_fraction, demand_has_jumped

# Turns fill about 0.88 of the safe seats. A price picks better sprints, but not if all are alike.
_LEAST_FILL = 0.83
_ROUNDS_HELD_BACK = 3.0  # what the widening of turns takes from an epoch's sprints, in rounds
# The rack opens only with an emergency in hand. It starts with some rounds' worth of the tolerance,
# and makes up for that by earning less than the whole.
_FIRST_CREDIT_ROUNDS, _MOST_CREDIT_ROUNDS, _EARNED_SHARE = 1200, 2400, 0.75
_DRIFT = 0.01  # of the true fraction in an epoch, for the published filter


class Terms(Checked):
    """The rack and the provider's choices. All of it is public."""

    servers: Count
    n_min: Annotated[float, Field(ge=0)]  # sprinting servers that can never trip the breaker
    n_max: Annotated[float, Field(ge=0)]  # and that always do
    noise_scale: Positive | None  # on an epoch's count; None when no more may be published
    rounds_per_epoch: Count = 60
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.005
    recovery_rounds: Positive = 1 / 0.12  # the mean length of a recovery
    first_price: Annotated[float, Field(ge=1e-12, le=1e12)] = 0.5  # where the search begins
    fine: Positive = 100.0  # more than any sprint is worth; the price stays within it

    @property
    def safe_seats(self) -> int:
        return min(int(self.n_min + 1e-9), self.servers)

    @property
    def sigma(self) -> float:
        """The deviation of the noise on a full epoch's fraction."""
        return (self.noise_scale or math.inf) / (self.servers * self.rounds_per_epoch)

    @property
    def suit_a_price(self) -> bool:
        """Whether a price can do better than turns. If not, every epoch goes by free turns."""
        if not (self.tolerance and self.noise_scale and 0 < self.safe_seats < self.servers):
            return False
        return self.target() * self.servers >= _LEAST_FILL * self.safe_seats

    def target(self, worth: float = 1.0) -> float:
        """The fraction of servers that the price aims to have sprinting."""
        lost_rounds = self.recovery_rounds + _ROUNDS_HELD_BACK
        return best_fraction(
            self.servers, self.n_min, self.n_max, self.sigma, self.tolerance, lost_rounds / worth
        )


@dataclass
class _State:
    format: Literal[1]
    terms: Terms
    bulletin: Bulletin
    steering: Search | Tracker
    credit: float  # emergencies that the tolerance still allows
    filter_variance: float = 1.0


_STATE = TypeAdapter(_State)


class Mechanism:
    """Publishes a bulletin for each epoch. The same calls always give the same bulletins."""

    def __init__(self, terms: Terms) -> None:
        credit = terms.tolerance * _FIRST_CREDIT_ROUNDS
        self._now = _State(1, terms, _turns(terms, 0, 0), Search(terms.first_price), credit)
        self._now.bulletin = self._priced(self._now.bulletin, None)

    @property
    def terms(self) -> Terms:
        return self._now.terms

    @property
    def bulletin(self) -> Bulletin:
        """That of the epoch under way."""
        return self._now.bulletin

    def close_epoch(
        self,
        noised_count: float | None,
        rounds: int,
        emergencies: int = 0,
        next_terms: Terms | None = None,
    ) -> Bulletin:
        """End the epoch, and return the next one's bulletin.

        `noised_count` is the clipped count of sprints plus noise of `terms.noise_scale`, and
        `rounds` are those outside recovery. With no count, the next epoch goes by turns.
        """
        now, closing = self._now, self.bulletin
        self._check(noised_count, rounds, emergencies)
        fraction, filtered = None, closing.filtered_fraction
        if noised_count is not None and rounds:
            fraction = noised_count / (self.terms.servers * rounds)
            noise = self.terms.sigma * self.terms.rounds_per_epoch / rounds
            filtered = self._filter(fraction, noise)
            self._steer(fraction, noise, rounds, emergencies)
        sold = (filtered or 0.0) if fraction is None else fraction
        rebate = 0.0 if closing.open_since is None else closing.price * rounds * _possible(sold)

        first_round = closing.first_round + self.terms.rounds_per_epoch
        self._spend(emergencies)
        if next_terms:
            if next_terms.n_min * closing.seats < 0.95 * self.terms.n_min * next_terms.servers:
                self._search_again()
            if now.steering == Search(self.terms.first_price):  # no price has been tried yet
                now.steering = Search(next_terms.first_price)
            now.terms = next_terms
        bulletin = _turns(self.terms, closing.epoch + 1, first_round)
        if noised_count is not None or not rounds:
            bulletin = self._priced(bulletin, closing.open_since)
        now.bulletin = replace(
            bulletin, fraction=fraction, filtered_fraction=filtered, rebate=rebate + bulletin.rebate
        )
        return now.bulletin

    def state(self) -> dict[str, Any]:
        """All that is needed to go on, ready for JSON."""
        return dict(_STATE.dump_python(self._now, mode="json"))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Go on from an earlier `state()`."""
        mechanism = cls.__new__(cls)
        try:
            mechanism._now = _STATE.validate_python(state)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(
                f"the mechanism's state is damaged or from a newer wattpace, at {place!r}"
            ) from None
        return mechanism

    def _check(self, noised_count: float | None, rounds: int, emergencies: int) -> None:
        longest = self.terms.rounds_per_epoch
        if not 0 <= rounds <= longest:
            raise InputError(f"rounds is {rounds}: give 0 to the epoch's {longest}")
        if not emergencies >= 0:
            raise InputError(f"emergencies is {emergencies}: give 0 or more")
        if noised_count is not None and not math.isfinite(noised_count):
            raise InputError(f"the noised count is {noised_count}: give a finite number or None")
        if noised_count is not None and self.terms.noise_scale is None:
            raise InputError("a count was given, but the terms have no noise_scale: give None")

    def _filter(self, fraction: float, noise: float) -> float:
        """One step of a Kalman filter for a fraction that drifts."""
        before = self.bulletin.filtered_fraction or 0.0
        variance = self._now.filter_variance + _DRIFT**2
        weight = variance / (variance + noise**2)
        self._now.filter_variance = variance * (1 - weight)
        return min(max(before + weight * (fraction - before), 0.0), 1.0)

    def _steer(self, fraction: float, noise: float, rounds: int, emergencies: int) -> None:
        steering, closing = self._now.steering, self.bulletin
        safe = closing.safe_seats / closing.seats
        if isinstance(steering, Search):
            if closing.price > 0:
                steering.probes.append((closing.price, fraction / safe, noise / safe))
        elif closing.open_since is not None:
            # Uncorrected, the sprints that turns held back after an emergency would cut the price.
            widenings = emergencies + (closing.open_since == closing.first_round)
            stretch = rounds / max(rounds - _ROUNDS_HELD_BACK * widenings, rounds / 2)
            error = (fraction * stretch - self.terms.target(steering.worth)) / safe
            steering.observe(error, noise * stretch / safe)
            if demand_has_jumped(error, noise * stretch / safe, emergencies):
                self._search_again()

    def _spend(self, emergencies: int) -> None:
        now, tolerance = self._now, self.terms.tolerance
        most = max(tolerance * _MOST_CREDIT_ROUNDS, 2.0)
        earned = _EARNED_SHARE * tolerance * self.terms.rounds_per_epoch
        now.credit = min(now.credit + earned, most) - emergencies

    def _search_again(self) -> None:
        if isinstance(tracker := self._now.steering, Tracker):
            too_low = self.bulletin.price
            self._now.steering = Search(max(3 * too_low, tracker.scale), too_low)

    def _priced(self, turns: Bulletin, open_since: int | None) -> Bulletin:
        """Put a price on an epoch of free turns, and open it to all, as far as is safe."""
        now, terms = self._now, self.terms
        if now.credit < 1 or not terms.suit_a_price:
            return turns
        if isinstance(now.steering, Search):
            demand = now.steering.demand(terms.target())
            if not demand.found:
                return _at_price(turns, demand.price, None)
            turns = replace(turns, rebate=self._search_revenue(now.steering, demand.price))
            now.steering, open_since = Tracker.starting_from(demand), None
        since = turns.first_round if open_since is None else open_since
        return _at_price(turns, now.steering.price, since)

    def _search_revenue(self, search: Search, found_price: float) -> float:
        """Each server's share, paid once the scale is known.

        At a price far too high nothing is sold, and a rebate of the noise would dwarf every gain.
        """
        safe = self.terms.safe_seats / self.terms.servers
        return self.terms.rounds_per_epoch * sum(
            min(price, found_price) * _possible(uptake * safe) for price, uptake, _ in search.probes
        )


def _possible(noised_fraction: float) -> float:
    """Cooling lets a server sprint in half of the rounds at most."""
    return min(max(noised_fraction, 0.0), 0.5)


def _turns(terms: Terms, epoch: int, first_round: int) -> Bulletin:
    return Bulletin(epoch, first_round, 0.0, terms.fine, terms.servers, terms.safe_seats, None)


def _at_price(turns: Bulletin, price: float, open_since: int | None) -> Bulletin:
    # No sprint is worth the fine, so a higher price would only chase tenants who ignore prices.
    return replace(turns, price=min(price, turns.fine), open_since=open_since)
