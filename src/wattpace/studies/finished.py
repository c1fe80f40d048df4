"""The finished runs of a sweep, kept so that it can resume."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from wattpace.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class FinishedRuns:
    """Each run's result as JSON, under the fingerprint of its function and arguments."""

    _database: sqlite3.Connection

    def get(self, key: str) -> str | None:
        """The result, or None for a run that has not finished."""
        row = self._database.execute("SELECT result FROM runs WHERE key = ?", [key]).fetchone()
        return str(row[0]) if row else None

    def put(self, key: str, result: str) -> None:
        """Store a result. From here on it survives a kill."""
        self._database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?)", [key, result])


@contextmanager
def open_finished_runs(path: Path | None) -> Iterator[FinishedRuns]:
    """Open the file, making it if need be. Without a path it lasts as long as the block."""
    try:
        with closing(sqlite3.connect(path or ":memory:", isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.execute("CREATE TABLE runs (key TEXT PRIMARY KEY, result TEXT NOT NULL)")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            database.execute("COMMIT")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version != FORMAT_VERSION:
                raise InputError(
                    f"{path} does not hold finished runs in format {FORMAT_VERSION}: "
                    "name another file, or upgrade wattpace"
                )
            yield FinishedRuns(database)
    except sqlite3.Error as error:
        raise InputError(
            f"cannot keep finished runs in {path}: {error}. Write to another place"
        ) from error
