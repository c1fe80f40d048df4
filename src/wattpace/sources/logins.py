"""Logins, which are kept in a file so that no command line, message or result holds one."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from wattpace.errors import InputError, MachineError
from wattpace.files.toml import read_toml

VARIABLE = "WATTPACE_LOGINS"
_USUAL_PORTS = {"http": 80, "https": 443, "ipmi": 623, "snmp": 161}
_FIRST_WAIT_S = 120.0
_LONGEST_WAIT_S = 960.0


@dataclass(frozen=True)
class Login:
    """One table of the logins file."""

    user: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    community: str = field(default="", repr=False)
    ca_file: str = ""


def login_for(origin: str, environment: Mapping[str, str]) -> Login | None:
    """The table for exactly this scheme, host and port, as the file holds it now."""
    if not environment.get(VARIABLE):
        return None
    path = Path(environment[VARIABLE])
    tables = read_toml(path, "logins file")
    logins = {_identity(name): _checked(table, path) for name, table in tables.items()}
    if None in logins:
        raise InputError(f'{path} has a table that names no address, such as ["https://host:8123"]')
    return logins.get(_identity(origin))


def where_to_log_in(origin: str, keys: str) -> str:
    """The remedy for a missing or refused login."""
    return f'put {keys} under ["{origin}"] in the file that {VARIABLE} names'


def _identity(origin: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(origin)
        if parts.hostname and parts.path in ("", "/"):
            return parts.scheme, parts.hostname, parts.port or _USUAL_PORTS[parts.scheme]
    except (ValueError, KeyError):
        pass
    return None


def _checked(table: object, path: Path) -> Login:
    keys = [key.name for key in fields(Login)]
    if not isinstance(table, dict) or not all(
        key in keys and isinstance(value, str) and value.isprintable()
        for key, value in table.items()
    ):
        raise InputError(
            f'{path} must hold tables such as ["https://host"], '
            f"whose keys are among {', '.join(keys)}, each with one line of quoted text"
        )
    ca_file = table.get("ca_file")
    return Login(**table | {"ca_file": str(path.parent / ca_file) if ca_file else ""})


class BackOff:
    """Keeps a refused login from being tried for some minutes, as devices lock the account."""

    def __init__(self) -> None:
        self._refused: Login | None = None
        self._until_s, self._wait_s, self._reason = -math.inf, _FIRST_WAIT_S, ""

    @staticmethod
    def shared_for(origin: str) -> "BackOff":
        """One for all who read this device now, such as a PDU's many outlets."""
        return _IN_USE.setdefault(origin, BackOff())

    def check(self, login: Login) -> None:
        """Raise while this login must rest. Another may be tried at once."""
        if self._is_resting(login):
            raise MachineError(self._reason)

    def refuse(self, login: Login, reason: str) -> MachineError:
        """Note a refusal, and return the error to raise."""
        if not self._is_resting(login):
            again = login == self._refused
            self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S) if again else _FIRST_WAIT_S
            self._refused, self._until_s = login, time.monotonic() + self._wait_s
            self._reason = reason
        return MachineError(reason)

    def accept(self, login: Login) -> None:
        """Note that the login has worked."""
        if login == self._refused:
            self._refused = None

    def _is_resting(self, login: Login) -> bool:
        return login == self._refused and time.monotonic() < self._until_s


_IN_USE: "WeakValueDictionary[str, BackOff]" = WeakValueDictionary()
