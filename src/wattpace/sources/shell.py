"""The user's own commands. Messages never quote one, as it may hold a login."""

import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from wattpace.errors import MachineError
from wattpace.sources.limits import MOST_BYTES

_LOOK_S = 0.05  # how soon an exit is noticed while something left behind holds the pipes open
_PIPE_BYTES = 2**16
_COMPLAINT_CHARACTERS = 200
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^\s/]{0,999}@|(?<=\S)\?\S+")


class ShellCommand:
    """A command line for `sh`, which is killed with all that it started when its time is up.

    A run ends when the shell does: what it left in the background is not waited for.
    """

    def __init__(self, line: str, folder: Path | None = None) -> None:
        self._line, self._folder = line, folder
        self._running: subprocess.Popen[bytes] | None = None

    def run(self, timeout_s: float, variables: Mapping[str, str]) -> None:
        """Run it for its effect. Its complaints go to our standard error."""
        with self._started(timeout_s, variables, subprocess.DEVNULL, None) as process:
            process.wait(timeout_s)
        _check_status(process.returncode, b"")

    def output(self, timeout_s: float, variables: Mapping[str, str] = {}) -> bytes:
        """Run it, and return what it printed."""
        deadline_s = time.monotonic() + timeout_s
        printed, complaint = bytearray(), bytearray()
        with (
            self._started(timeout_s, variables, subprocess.PIPE, subprocess.PIPE) as process,
            selectors.DefaultSelector() as pipes,
        ):
            assert process.stdout and process.stderr
            pipes.register(process.stdout, selectors.EVENT_READ, printed)
            pipes.register(process.stderr, selectors.EVENT_READ, complaint)
            has_ended = False
            while pipes.get_map() and not has_ended:
                has_ended = process.poll() is not None
                for pipe, _ in pipes.select(0 if has_ended else _LOOK_S):
                    pipe.data.extend(chunk := os.read(pipe.fd, _PIPE_BYTES))
                    if not chunk:
                        pipes.unregister(pipe.fd)
                if max(len(printed), len(complaint)) > MOST_BYTES:
                    raise MachineError(f"the command printed over {MOST_BYTES:,} bytes")
                if not has_ended and time.monotonic() > deadline_s:
                    raise subprocess.TimeoutExpired("sh", timeout_s)
            process.wait(max(deadline_s - time.monotonic(), _LOOK_S))
        _check_status(process.returncode, bytes(complaint))
        return bytes(printed)

    def stop(self) -> None:
        """End a run that is in progress. Any thread may call this."""
        if (process := self._running) and process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    @contextmanager
    def _started(
        self, timeout_s: float, variables: Mapping[str, str], stdout: int, stderr: int | None
    ) -> Iterator["subprocess.Popen[bytes]"]:
        try:
            # A session of its own keeps Ctrl-C from it, and lets a hung pipeline be ended whole.
            self._running = process = subprocess.Popen(
                self._line,
                shell=True,
                cwd=self._folder,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise MachineError(f"the command cannot be started: {error}") from error
        with process:
            try:
                yield process
            except subprocess.TimeoutExpired:
                raise MachineError(f"the command did not finish within {timeout_s:.3g} s") from None
            finally:
                self.stop()


def _check_status(status: int, complaint: bytes) -> None:
    if status:
        ending = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
        said = _LOGIN_OR_QUERY.sub("", complaint[-_PIPE_BYTES:].decode(errors="replace"))
        words = " ".join(said.split())[-_COMPLAINT_CHARACTERS:]
        raise MachineError(f"the command {ending}" + (f" ({words})" if words else ""))
