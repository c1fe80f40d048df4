"""The SQLite file that holds all that a rack remembers."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from wattpace.errors import InputError
from wattpace.rack.priced.bulletin import Bulletin

ALL_CLEAR = 0.0  # in place of an alarm's seconds: the recovery under way is to end
_OLDEST_SQLITE = (3, 33)  # for UPDATE ... FROM
_APPLICATION_ID = int.from_bytes(b"WATT")
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
CREATE TABLE tenants (id INTEGER PRIMARY KEY, name TEXT UNIQUE, balance REAL DEFAULT 0);
CREATE TABLE servers (
    id INTEGER PRIMARY KEY, tenant INTEGER REFERENCES tenants, name TEXT,
    nominal_w REAL, sprint_w REAL, redfish TEXT, revoked INTEGER DEFAULT 0
);
CREATE UNIQUE INDEX server_names ON servers (name) WHERE NOT revoked;
CREATE INDEX tenants_servers ON servers (tenant);
CREATE TABLE tokens (digest TEXT PRIMARY KEY, role TEXT, name TEXT, UNIQUE (role, name));
CREATE TABLE epochs (
    epoch INTEGER PRIMARY KEY, started_ms INTEGER, ended_ms INTEGER,
    open_rounds INTEGER, emergencies INTEGER, price REAL, fine REAL, by_turns INTEGER, rebate REAL,
    fraction REAL, noised_count INTEGER, noise_scale REAL, sensitivity INTEGER
);
CREATE INDEX releases ON epochs (ended_ms, noise_scale, sensitivity) WHERE noised_count NOTNULL;
CREATE TABLE charges (
    epoch INTEGER REFERENCES epochs, tenant INTEGER REFERENCES tenants,
    sprints INTEGER, out_of_turn INTEGER, unmetered INTEGER, amount REAL,
    PRIMARY KEY (epoch, tenant)
) WITHOUT ROWID;
CREATE TABLE running (key TEXT PRIMARY KEY, value BLOB);
CREATE TABLE readings (seats BLOB, watts BLOB);
CREATE TABLE alarms (seconds REAL)
"""
# What takes a ledger from each format to the next. A new one goes the same way.
_MIGRATIONS = {1: "ALTER TABLE epochs ADD COLUMN allowance REAL DEFAULT 0"}
FORMAT_VERSION = max(_MIGRATIONS) + 1

Row = dict[str, Any]


@contextmanager
def open_ledger(path: Path, *, create: bool = False) -> Iterator["Ledger"]:
    """The ledger, which several processes may have open. Only its owner may read a new one."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise InputError(
            f"a ledger needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later, and this Python "
            f"has {sqlite3.sqlite_version}: use a Python that brings its own, as uv's or conda's do"
        )
    try:
        if not path.exists():
            if not create:
                raise InputError(f"there is no ledger at {path}: add a tenant first")
            os.close(os.open(path, os.O_CREAT, 0o600))
    except OSError as error:
        raise InputError(f"cannot make the ledger {path}: {error.strerror}") from error
    try:
        connection = sqlite3.connect(path, 10, isolation_level=None, check_same_thread=False)
        with closing(connection):
            yield Ledger(connection, path)
    except sqlite3.Error as error:
        raise InputError(f"cannot use the ledger {path}: {error}") from error


class Ledger:
    """Epochs and charges are only ever added. `running` and `readings` hold the epoch under way."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.sql = connection
        with self.transaction():
            if not self.value("SELECT count(*) FROM sqlite_master"):
                for statement in _SCHEMA.split(";"):
                    self.sql.execute(statement)
            if self.value("PRAGMA application_id") != _APPLICATION_ID:
                raise InputError(f"{path} is another program's database: name another ledger")
            while (version := self.value("PRAGMA user_version")) in _MIGRATIONS:
                self.sql.execute(_MIGRATIONS[version])
                self.sql.execute(f"PRAGMA user_version = {version + 1}")
        if version != FORMAT_VERSION:
            raise InputError(f"the ledger {path} has format {version}: upgrade wattpace")
        self.sql.execute("PRAGMA journal_mode = WAL")
        self._seen_version = -1

    @contextmanager
    def transaction(self, *, synced: bool = True) -> Iterator[None]:
        """All or nothing. What is not synced survives a kill, though not a power cut."""
        self.sql.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
        with self.sql:
            self.sql.execute("BEGIN IMMEDIATE")
            yield

    def value(self, query: str, *parameters: object) -> Any:
        """The first cell of the result, or None."""
        rows = self.sql.execute(query, parameters).fetchall()
        return rows[0][0] if rows else None

    def rows(self, query: str, parameters: Sequence[object] | Row = ()) -> Iterator[Row]:
        """The result, by column name."""
        cursor = self.sql.execute(query, parameters)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)

    def changed_elsewhere(self) -> bool:
        """Whether another process has written since the last call. True at first."""
        before, self._seen_version = self._seen_version, self.value("PRAGMA data_version")
        return bool(self._seen_version != before)

    def recall(self, key: str) -> Any:
        """What `keep` stored, or None."""
        return self.value("SELECT value FROM running WHERE key = ?", key)

    def keep(self, key: str, value: bytes) -> None:
        """Store a part of the epoch under way."""
        self.sql.execute("REPLACE INTO running VALUES (?, ?)", (key, value))

    def add_readings(self, seats: bytes, watts: bytes) -> None:
        """Hold readings until their round is tallied."""
        with self.transaction(synced=False):
            self.sql.execute("INSERT INTO readings VALUES (?, ?)", (seats, watts))

    def readings(self) -> list[tuple[bytes, bytes]]:
        """Those of the round under way, oldest first."""
        return self.sql.execute("SELECT seats, watts FROM readings ORDER BY rowid").fetchall()

    def forget_readings(self) -> None:
        """Call it in the transaction that stores their tally."""
        self.sql.execute("DELETE FROM readings")

    def raise_alarm(self, seconds: float) -> None:
        """Ask the coordinator for an emergency whose recovery lasts so long, or for `ALL_CLEAR`."""
        with self.transaction():
            self.sql.execute("INSERT INTO alarms VALUES (?)", (seconds,))

    def alarms_s(self) -> list[float]:
        """What has been asked for and not yet done, oldest first."""
        return [row[0] for row in self.sql.execute("SELECT seconds FROM alarms ORDER BY rowid")]

    def forget_alarms(self) -> None:
        """Call it in the transaction that acts on them."""
        self.sql.execute("DELETE FROM alarms")

    def add_epoch(self, epoch: Mapping[str, object]) -> None:
        """Store an epoch that has ended, by column. `settle` adds the rest."""
        columns, values = ", ".join(epoch), ", ".join("?" * len(epoch))
        self.sql.execute(f"INSERT INTO epochs ({columns}) VALUES ({values})", [*epoch.values()])

    def settle(
        self, closing: Bulletin, following: Bulletin, charges: Iterable[Sequence[float]]
    ) -> None:
        """Store an epoch's prices, and each tenant's row of `charges` from its id on."""
        epoch = closing.epoch
        terms = closing.price, closing.fine, closing.allowance, closing.by_turns
        self.sql.execute(
            "UPDATE epochs SET (price, fine, allowance, by_turns, rebate, fraction)"
            " = (?, ?, ?, ?, ?, ?) WHERE epoch = ?",
            (*terms, following.rebate, following.fraction, epoch),
        )
        self.sql.executemany(f"INSERT INTO charges VALUES ({epoch:d}, ?, ?, ?, ?, ?)", charges)
        self.sql.execute(
            "UPDATE tenants SET balance = balance + amount FROM charges"
            " WHERE epoch = ? AND tenant = id AND amount",
            (epoch,),
        )

    def releases_after(self, ended_ms: int) -> list[tuple[int, float, int]]:
        """How many counts of later epochs were published, by noise scale and sensitivity."""
        return self.sql.execute(
            "SELECT count(*), noise_scale, sensitivity FROM epochs"
            " WHERE ended_ms > ? AND noised_count NOTNULL GROUP BY 2, 3",
            (ended_ms,),
        ).fetchall()
