"""Closed epochs as tenants and the provider read them."""

import math
from collections.abc import Iterator

from wattpace.errors import InputError
from wattpace.service.coordinator.ledger import Ledger, Row

_ENDED = "strftime('%Y-%m-%dT%H:%M:%SZ', ended_ms / 1000, 'unixepoch')"
_PUBLIC = f"""epochs.epoch, {_ENDED} AS ended, open_rounds, emergencies, by_turns, price, fine,
    rebate, fraction"""
_OWN = "sprints, out_of_turn, unmetered, amount"
_BY_EPOCH = f"{_PUBLIC}, {_OWN}, allowance"


def published(ledger: Ledger, before: int, most: int) -> list[Row]:
    """What everyone was told of the epochs before that one, latest first."""
    query = f"SELECT {_PUBLIC}, allowance FROM epochs WHERE epoch < ? ORDER BY epoch DESC LIMIT ?"
    return list(ledger.rows(query, (before, most)))


def account(ledger: Ledger, tenant: int, before: int, most: int) -> Row:
    """One tenant's balance, and its charges in the epochs before that one, latest first."""
    query = f"""SELECT {_BY_EPOCH}
        FROM epochs CROSS JOIN charges ON charges.epoch = epochs.epoch AND tenant = ?
        WHERE epochs.epoch BETWEEN ? AND ? ORDER BY epochs.epoch DESC"""
    return {
        "balance": ledger.value("SELECT balance FROM tenants WHERE id = ?", tenant),
        "epochs": list(ledger.rows(query, (tenant, before - most, before - 1))),
    }


def statements(
    ledger: Ledger,
    *,
    tenant: str | None = None,
    since_ms: float = 0,
    until_ms: float = math.inf,
    by_epoch: bool = False,
) -> Iterator[Row]:
    """The charges of epochs that ended from `since_ms` to just before `until_ms`."""
    tenant_id = ledger.value("SELECT id FROM tenants WHERE name = ?", tenant)
    if tenant is not None and tenant_id is None:
        raise InputError(f"there is no tenant named {tenant!r}: see `wattpace rack tenants`")
    totals = ", ".join(f"sum({column}) AS {column}" for column in _OWN.split(", "))
    query = f"""SELECT name AS tenant,
        {_BY_EPOCH if by_epoch else f"count(*) AS epochs, {totals}"}
        FROM epochs CROSS JOIN charges USING (epoch) CROSS JOIN tenants ON id = charges.tenant
        WHERE ended_ms >= :since AND ended_ms < :until
        {"" if tenant is None else "AND charges.tenant = :tenant"}
        {"ORDER BY epochs.epoch, charges.tenant" if by_epoch else "GROUP BY name ORDER BY name"}"""
    return ledger.rows(query, {"since": since_ms, "until": until_ms, "tenant": tenant_id})
