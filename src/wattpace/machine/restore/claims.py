"""One writer for each package, GPU or cgroup, whatever state folder or network it runs with."""

import hashlib
import os
from contextlib import closing
from pathlib import Path

from wattpace.errors import InputError
from wattpace.files.state import StateFolder


def claim(name: str, state_dir: Path | None = None) -> int | None:
    """A descriptor that holds the claim until its last copy closes, or None if another run has it.

    Claims are locked files in a folder that only their user can open, so no one else can take them.
    """
    user = os.geteuid()
    try:
        folder = StateFolder.open(
            Path(f"/run/user/{user}" if user else "/run", "wattpace-locks"), "held"
        )
    except InputError:  # no login session, or a service to which /run is read-only
        folder = StateFolder.open(state_dir, "held")
    with closing(folder):
        return folder.lock(hashlib.sha256(os.fsencode(name)).hexdigest()[:32])
