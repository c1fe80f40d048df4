"""The person who typed sudo, whose job this is."""

import ctypes
import os
import pwd
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wattpace.errors import InputError
from wattpace.files.state import only_we_can_change


@dataclass(frozen=True)
class User:
    """Whom to become."""

    uid: int
    gid: int
    groups: list[int]
    environment: dict[str, str]

    @classmethod
    def behind_sudo(cls, environment: Mapping[str, str]) -> "User | None":
        """The invoking user, or None where we are not root through sudo."""
        uid_text = environment.get("SUDO_UID", "0")
        if os.geteuid() != 0 or uid_text == "0":
            return None
        gid_text = environment.get("SUDO_GID")
        if not (uid_text + (gid_text or "")).isdecimal():
            raise InputError(f"SUDO_UID and SUDO_GID are {uid_text!r} and {gid_text!r}: unset them")
        uid = int(uid_text)
        try:
            account = pwd.getpwuid(uid)
        except KeyError:
            return cls(uid, int(gid_text or uid), [], {})
        gid, name = int(gid_text or account.pw_gid), account.pw_name
        variables = {"HOME": account.pw_dir, "USER": name, "LOGNAME": name}
        return cls(uid, gid, os.getgrouplist(name, gid), variables)

    def become(self) -> None:
        """Give up root for good."""
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)


def writer_in(folder: Path, user: User | None) -> User | None:
    """The invoking user writes, lest a link lead root astray. Root only where none could."""
    nearest = next(part for part in (folder, *folder.parents) if os.path.lexists(part))
    with files_as(user):
        user_may_write = os.access(nearest, os.W_OK | os.X_OK, effective_ids=True)
    return None if not user_may_write and only_we_can_change(folder) else user


@contextmanager
def files_as(user: User | None) -> Iterator[None]:
    """Inside the block this thread opens files with the user's rights, and as their owner."""
    if user is None:
        yield
        return
    libc, groups = ctypes.CDLL(None), os.getgroups()
    os.setgroups(user.groups)
    libc.setfsgid(user.gid)
    libc.setfsuid(user.uid)
    try:
        yield
    finally:
        libc.setfsuid(os.geteuid())
        libc.setfsgid(os.getegid())
        os.setgroups(groups)
