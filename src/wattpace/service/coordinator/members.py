"""Tenants, their servers, and who holds which token."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wattpace.errors import InputError
from wattpace.service.coordinator.config import RackConfig
from wattpace.service.coordinator.ledger import Ledger, Row
from wattpace.transport.tokens import digest, new_token

Role = Literal["provider", "viewer", "tenant"]
_LONGEST_NAME = 100
_UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")


@dataclass(frozen=True)
class Server:
    """One metered server. Its `redfish` outlets are added up; with none, readings are pushed."""

    name: str
    nominal_w: float
    sprint_w: float
    redfish: Sequence[str] = ()


def add_tenants(
    ledger: Ledger, config: RackConfig, tenants: Mapping[str, Sequence[Server]]
) -> dict[str, str]:
    """Add them all or none, and return their tokens. A revoked tenant keeps its balance."""
    with ledger.transaction():
        tokens = {name: _add(ledger, config, name, servers) for name, servers in tenants.items()}
        check_rating(ledger, config)
    return tokens


def check_rating(ledger: Ledger, config: RackConfig) -> None:
    """Refuse a rack that would overload its breaker with nobody sprinting."""
    nominal_w = ledger.value("SELECT total(nominal_w) FROM servers WHERE NOT revoked")
    if nominal_w > config.rating + 1e-6:
        raise InputError(
            f"the servers' nominal power comes to {nominal_w:g} W, over the rating of "
            f"{config.rating:g} W: lower it, or revoke a tenant"
        )


def revoke(ledger: Ledger, role: Role, name: str) -> None:
    """The token stops working at once. A tenant's servers lose their seats when the epoch ends."""
    with ledger.transaction():
        _drop_token(ledger, role, name)
        if role == "tenant":
            ledger.sql.execute(
                "UPDATE servers SET revoked = 1"
                " WHERE tenant = (SELECT id FROM tenants WHERE name = ?)",
                (name,),
            )


def issue_token(ledger: Ledger, role: Role, name: str) -> str:
    """A new token, in place of any of that role and name."""
    with ledger.transaction():
        if role == "tenant":
            _drop_token(ledger, role, name)
        return _issue(ledger, role, name)


def list_tokens(ledger: Ledger) -> list[Row]:
    """The roles and names of the provider's own tokens."""
    return list(ledger.rows("SELECT role, name FROM tokens WHERE role != 'tenant' ORDER BY 1, 2"))


def list_tenants(ledger: Ledger, most: int = -1) -> list[Row]:
    """Each tenant with its servers' totals, by name. A revoked one has no servers."""
    query = """SELECT tenants.name, count(servers.id) AS servers, total(nominal_w) AS nominal_w,
        total(sprint_w) AS sprint_w, balance
        FROM tenants LEFT JOIN servers ON tenant = tenants.id AND NOT revoked
        GROUP BY tenants.name ORDER BY tenants.name LIMIT ?"""
    return list(ledger.rows(query, (most,)))


def _add(ledger: Ledger, config: RackConfig, name: str, servers: Sequence[Server]) -> str:
    if ledger.value("SELECT 1 FROM tokens WHERE role = 'tenant' AND name = ?", _checked(name)):
        raise InputError(
            f"{name!r} is a tenant already: to change it, revoke it and add it again. "
            "For a new token, use `wattpace rack token --role tenant`"
        )
    ledger.sql.execute("INSERT OR IGNORE INTO tenants (name) VALUES (?)", (name,))
    tenant = ledger.value("SELECT id FROM tenants WHERE name = ?", name)
    for server in servers:
        if server.sprint_w <= (least_w := server.nominal_w * (1 + config.margin)):
            raise InputError(
                f"the sprint power is {server.sprint_w:g} W: give more than {least_w:g} W, "
                "which is the nominal power plus the margin"
            )
        taken = "SELECT 1 FROM servers WHERE name = ? AND NOT revoked"
        if ledger.value(taken, _checked(server.name)):
            raise InputError(f"another server is named {server.name!r}: name this one differently")
        ledger.sql.execute(
            "INSERT INTO servers (tenant, name, nominal_w, sprint_w, redfish) VALUES (?,?,?,?,?)",
            (tenant, server.name, server.nominal_w, server.sprint_w, json.dumps(server.redfish)),
        )
    return _issue(ledger, "tenant", name)


def _issue(ledger: Ledger, role: Role, name: str) -> str:
    token = new_token()
    ledger.sql.execute(
        "REPLACE INTO tokens VALUES (?, ?, ?)", (digest(token), role, _checked(name))
    )
    return token


def _drop_token(ledger: Ledger, role: Role, name: str) -> None:
    query = "DELETE FROM tokens WHERE role = ? AND name = ?"
    if not ledger.sql.execute(query, (role, _checked(name))).rowcount:
        other = ledger.value("SELECT role FROM tokens WHERE name = ?", name)
        fix = f"give --role {other}" if other else "see `wattpace rack tenants`"
        raise InputError(f"no {role} named {name!r} holds a token: {fix}")


def _checked(name: str) -> str:
    printable = not any(unicodedata.category(character) in _UNPRINTABLE for character in name)
    if not 0 < len(name) <= _LONGEST_NAME or name != name.strip() or not printable:
        raise InputError(
            f"the name is {name[:_LONGEST_NAME]!r}: give 1 to {_LONGEST_NAME} printable "
            "characters, with no space at either end"
        )
    return name


class Roster:
    """The servers that have a seat in an epoch. Arrays have one entry a seat."""

    def __init__(self, ledger: Ledger, ids: NDArray[np.int64]) -> None:
        query = """SELECT tenant, name, nominal_w, sprint_w, redfish FROM servers
            WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"""
        rows = ledger.sql.execute(query, (json.dumps(ids.tolist()),)).fetchall()
        tenants, names, nominal_w, sprint_w, redfish = zip(*rows, strict=True) if rows else [()] * 5
        self.ids = ids
        self.seats: dict[str, int] = {name: seat for seat, name in enumerate(names)}
        self.seats_by_id: dict[int, int] = {id: seat for seat, id in enumerate(ids.tolist())}
        self.nominal_w, self.sprint_w = np.array(nominal_w), np.array(sprint_w)
        self.redfish = {
            name: tuple(json.loads(urls))
            for name, urls in zip(names, redfish, strict=True)
            if urls != "[]"
        }
        self.tenant_ids, self.tenant_index, self.tenant_sizes = np.unique(
            np.array(tenants, np.int64), return_inverse=True, return_counts=True
        )

    @staticmethod
    def current_ids(ledger: Ledger) -> NDArray[np.int64]:
        """The servers that an epoch starting now would seat."""
        listed = ledger.value("SELECT json_group_array(id) FROM servers WHERE NOT revoked")
        return np.sort(np.array(json.loads(listed), np.int64))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def most_servers_per_tenant(self) -> int:
        return int(self.tenant_sizes.max(initial=1))

    def seats_within(self, limit_w: float) -> int:
        """How many servers can sprint at once within a limit, whichever they are."""
        extra_w = np.sort(self.sprint_w - self.nominal_w)[::-1]
        return int((self.nominal_w.sum() + extra_w.cumsum() <= limit_w + 1e-6).sum())
