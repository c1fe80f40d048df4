"""Where `wattpace cap` finds a daemon by its name. It imports no numpy, so as to start at once."""

import re
from contextlib import suppress
from pathlib import Path

from wattpace.errors import InputError, MachineError
from wattpace.files.state import StateFolder
from wattpace.governor.cap_control import change_caps

DAEMONS = "daemons"
"""The part of the state folder that holds each daemon's record, lock and socket."""
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}")


def socket_path(folder: StateFolder, name: str) -> Path:
    """Through the descriptor, as a socket's path may have only 107 bytes."""
    if not _NAME.fullmatch(name):
        raise InputError(f"--name is {name!r}: give up to 64 letters, digits and any of _ . @ -")
    return Path(f"/proc/self/fd/{folder.descriptor}/{name}.sock")


def running_names(folder: StateFolder) -> list[str]:
    """The daemons that answer. A killed one leaves its socket behind."""
    running = []
    for name in (file_name.removesuffix(".sock") for file_name in folder.names(".sock")):
        with suppress(MachineError):
            change_caps(socket_path(folder, name))
            running.append(name)
    return running
