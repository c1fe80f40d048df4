"""The tenant's own commands."""

import os
import subprocess
from pathlib import Path

from wattpace.errors import MachineError


def run_shell(command: str, folder: Path, timeout_s: float, **variables: str) -> str:
    """The command's output. When its time is up it is killed, with all that it started."""
    done = subprocess.run(
        ["timeout", "--signal=KILL", f"{max(timeout_s, 0.001):.3f}", "sh", "-c", command],
        cwd=folder,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        errors="replace",
        check=False,
    )
    if done.returncode < 0:
        raise MachineError(f"{command!r} did not finish within {timeout_s:.3g} s")
    if done.returncode:
        raise MachineError(f"{command!r} exited with status {done.returncode}")
    return done.stdout
