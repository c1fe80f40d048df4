"""The tenant's own commands."""

import os
import subprocess
from pathlib import Path

from wattpace.errors import MachineError

_MOST_OUTPUT_BYTES = 4096


def run_shell(
    command: str, folder: Path, timeout_s: float, output: int = subprocess.DEVNULL, **variables: str
) -> None:
    """When its time is up the command is killed, with all that it started."""
    status = subprocess.call(
        ["timeout", "--signal=KILL", f"{max(timeout_s, 0.001):.3f}", "sh", "-c", command],
        cwd=folder,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=output,
    )
    if status < 0:
        raise MachineError(f"{command!r} did not finish within {timeout_s:.3g} s")
    if status:
        raise MachineError(f"{command!r} exited with status {status}")


def shell_output(command: str, folder: Path, timeout_s: float) -> str:
    """What the command has printed by its end, which a process that it left cannot put off."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", buffering=0) as output, os.fdopen(writing, "wb"):
        run_shell(command, folder, timeout_s, writing)
        os.set_blocking(reading, False)
        return (output.read(_MOST_OUTPUT_BYTES) or b"").decode(errors="replace")
