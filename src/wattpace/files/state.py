"""The state folder: what outlives a run, kept where no other user can redirect or forge it."""

import fcntl
import json
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wattpace.errors import InputError
from wattpace.files.stored import read_versioned, replace_file

FORMAT_VERSION = 1
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_REMEDY = "Name a folder of your own with --state-dir"


def default_state_dir() -> Path:
    """Root never follows HOME, which sudo may have left pointing at the invoking user's."""
    if named := os.environ.get("WATTPACE_STATE_DIR"):
        return Path(named)
    if os.geteuid() == 0:
        return Path("/var/lib/wattpace")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "wattpace"


def only_we_can_change(path: Path) -> bool:
    """Whether no other user could put a link at this path, on the way to it or inside it."""
    existing = [part.lstat() for part in (path, *path.absolute().parents) if os.path.lexists(part)]
    nearest, *above = existing
    return _is_private(nearest) and all(
        _is_ours(part) and (_is_private(part) or part.st_mode & stat.S_ISVTX) for part in above
    )


def _is_ours(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid())


def _is_private(status: os.stat_result) -> bool:
    return _is_ours(status) and not status.st_mode & _WRITABLE_BY_OTHERS


@dataclass(frozen=True)
class StateFolder:
    """One part of the state folder, holding versioned JSON records.

    Files are reached through the open descriptor, so renaming a folder above changes nothing.
    """

    path: Path
    descriptor: int

    @classmethod
    def open(cls, state_dir: Path | None, part: str) -> "StateFolder":
        """Open `part`, making it if need be. Each user has a part of their own."""
        path = (state_dir or default_state_dir()).absolute() / f"{part}-{os.geteuid()}"
        try:
            descriptor = _open_making_folders(path)
        except OSError as error:
            raise InputError(
                f"cannot use the state folder {path.parent}: {error.strerror}. {_REMEDY}"
            ) from error
        if not _is_private(os.fstat(descriptor)):
            os.close(descriptor)
            raise InputError(f"another user owns or can write to {path}. {_REMEDY}")
        return cls(path, descriptor)

    def close(self) -> None:
        """Let go of the folder."""
        os.close(self.descriptor)

    def names(self, suffix: str) -> list[str]:
        """The files whose names end so."""
        return sorted(entry.name for entry in self._entries(suffix))

    def oldest(self, suffix: str, keep: int) -> list[str]:
        """The files whose names end so, without the `keep` that were written last."""
        entries = self._entries(suffix)
        if len(entries) > keep:
            entries.sort(key=lambda entry: entry.stat(follow_symlinks=False).st_mtime_ns)
        return [entry.name for entry in entries[:-keep]]

    def read(self, name: str) -> dict[str, Any] | None:
        """The record, or None where there is none."""
        return read_versioned(self.path / name, FORMAT_VERSION, "delete it", read=self._read)

    def write(self, name: str, record: Mapping[str, object], *, durable: bool = True) -> None:
        """Replace the record in one step. One that is not durable still survives a kill."""
        content = json.dumps({"format": FORMAT_VERSION, **record}).encode()
        try:
            replace_file(Path(name), content, within=self.descriptor, mode=0o600, durable=durable)
        except OSError as error:
            raise InputError(
                f"cannot write {self.path / name}: {error.strerror}. {_REMEDY}"
            ) from error

    def remove(self, name: str) -> None:
        """Delete the file if it exists."""
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.descriptor)

    def lock(self, name: str) -> int | None:
        """A descriptor that holds the lock until its last copy closes, or None if it is held."""
        try:
            # NFS grants an exclusive lock only on a file that is open for writing.
            descriptor = self._open(name, os.O_RDWR | os.O_CREAT)
        except OSError as error:
            raise InputError(
                f"cannot open {self.path / name}: {error.strerror}. {_REMEDY}"
            ) from error
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return None
            raise InputError(
                f"cannot lock {self.path / name}: {error.strerror}. "
                "Name a folder on a local disk with --state-dir"
            ) from error
        return descriptor

    def _entries(self, suffix: str) -> list[os.DirEntry[str]]:
        return [entry for entry in os.scandir(self.descriptor) if entry.name.endswith(suffix)]

    def _read(self, path: Path) -> bytes:
        with open(path.name, "rb", opener=self._open) as file:
            if not _is_private(os.fstat(file.fileno())):
                raise PermissionError(0, "another user owns it or can write to it")
            return file.read()

    def _open(self, name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.descriptor)


def _open_making_folders(path: Path) -> int:
    """Walk down from the top, following only links that we or root made above the last part."""
    parent = os.open("/", os.O_PATH)
    try:
        for name in path.parent.parts[1:]:
            with suppress(FileExistsError):
                os.mkdir(name, 0o755, dir_fd=parent)
            status = os.lstat(name, dir_fd=parent)
            follow = stat.S_ISLNK(status.st_mode)
            if follow and not _is_ours(status):
                raise PermissionError(0, f"{name} is a link that another user made")
            flags = os.O_PATH | os.O_DIRECTORY | (0 if follow else os.O_NOFOLLOW)
            above, parent = parent, os.open(name, flags, dir_fd=parent)
            os.close(above)
        with suppress(FileExistsError):
            os.mkdir(path.name, 0o700, dir_fd=parent)
        return os.open(path.name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    finally:
        os.close(parent)
