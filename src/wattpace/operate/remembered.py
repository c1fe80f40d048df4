"""What `run` has learned about each job, kept in the state folder."""

import hashlib
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wattpace.errors import InputError
from wattpace.files.state import StateFolder

_MOST_JOBS = 500


def default_name(command: Sequence[str]) -> str:
    """The same command in the same folder is the same job."""
    return f"{Path(command[0]).name}-{_digest(repr([str(Path.cwd()), *command]))[:8]}"


@dataclass(frozen=True)
class RememberedJob:
    """One job's entry."""

    name: str
    command: str
    runs: int
    last_run: str
    conditions: Mapping[str, Any]
    """The sensor and the measure of progress. Under others the lessons would be misread."""
    memory: Mapping[str, Any]


class JobMemory:
    """The remembered jobs. Past 500, the one that ran longest ago is forgotten."""

    def __init__(self, state_dir: Path | None) -> None:
        self._folder = StateFolder.open(state_dir, "jobs")

    def close(self) -> None:
        """Let go of the folder."""
        self._folder.close()

    def recall(self, name: str) -> RememberedJob | None:
        """The job with this name, if it has run before."""
        return self._load(_file_name(name))

    def jobs(self) -> list[RememberedJob]:
        """Every job, the latest first."""
        found = filter(None, map(self._load, self._folder.names(".json")))
        return sorted(found, key=lambda job: job.last_run, reverse=True)

    def remember(
        self,
        name: str,
        command: Sequence[str],
        conditions: Mapping[str, Any],
        memory: Mapping[str, Any],
    ) -> None:
        """Store what a run has learned."""
        earlier = self.recall(name)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        runs = earlier.runs + 1 if earlier else 1
        job = RememberedJob(name, shlex.join(command), runs, now, conditions, memory)
        self._folder.write(_file_name(name), vars(job))
        for file_name in self._folder.oldest(".json", keep=_MOST_JOBS):
            with suppress(OSError):
                self._folder.remove(file_name)

    def forget(self, name: str) -> None:
        """Drop one job."""
        if _file_name(name) not in self._folder.names(".json"):
            raise InputError(f"no job is named {name!r}: `wattpace jobs` lists the names")
        self._folder.remove(_file_name(name))

    def forget_all(self) -> None:
        """Drop every job."""
        for file_name in self._folder.names(".json"):
            self._folder.remove(file_name)

    def _load(self, file_name: str) -> RememberedJob | None:
        record = self._folder.read(file_name)
        if record is None:
            return None
        del record["format"]
        try:
            job = RememberedJob(**record)
            kinds = (str, str, int, str, dict, dict)
            if not all(map(isinstance, vars(job).values(), kinds)):
                raise TypeError
        except TypeError as error:
            raise InputError(f"{self._folder.path / file_name} is no job's: delete it") from error
        return job


def _file_name(name: str) -> str:
    return f"{_digest(name)[:32]}.json"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
