"""A small process that outlives a killed governor: it holds a safe setting, then restores."""

import hashlib
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wattpace.errors import MachineError
from wattpace.files.state import StateFolder
from wattpace.machine.cgroup import Cgroup
from wattpace.machine.processes import ProcessTree, pin
from wattpace.machine.restore.journal import Hold, Journal
from wattpace.machine.restore.undo import Restoration, job_processes, restore

_POLL_S = 0.2
# The package's own folder is named, since the guard ignores the environment and site-packages'
# start-up hooks: it must start fast and stay small.
_START = (
    "import sys; sys.path += sys.argv[5:]; from wattpace.machine.restore.guard import main; main()"
)


def claim(name: str) -> socket.socket | None:
    """Become the one writer of something, or None if another run is, whatever its state folder.

    The claim is a name in the kernel, which goes when the last process that holds it does.
    """
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0wattpace-{hashlib.sha256(os.fsencode(name)).hexdigest()}")
    except OSError:
        holder.close()
        return None
    return holder


@contextmanager
def signals_blocked(signals: Collection[int]) -> Iterator[None]:
    """A process started inside the block keeps these signals blocked for life."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Guard:
    """The governor's end. The guard shares its locks, and acts when its input closes."""

    def __init__(self, journal: Journal, lock: int, claims: Sequence[int]) -> None:
        self._journal, self._lock, self._claims = journal, lock, claims
        self._process = self._start()

    @property
    def pid(self) -> int:
        """The guard's process id."""
        return self._process.pid

    def revive(self) -> None:
        """Start another guard if this one was killed."""
        if self._process.poll() is not None:
            self._process.communicate()
            self._process = self._start()

    def dismiss(self) -> None:
        """Let the guard finish any restore that we could not, and end."""
        self._process.communicate()

    def _start(self) -> "subprocess.Popen[bytes]":
        folder = self._journal.folder
        claims = " ".join(map(str, self._claims))
        arguments = [str(folder.path), str(folder.descriptor), self._journal.name, claims]
        import_from = [str(Path(__file__).parents[3]), *map(os.path.abspath, sys.path[1:])]
        with signals_blocked(signal.valid_signals()):
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START, *arguments, *import_from],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[folder.descriptor, self._lock, *self._claims],
                cwd="/",
                start_new_session=True,
            )
        if not process.stdout or not process.stdout.readline():
            raise MachineError(
                f"{sys.executable} could not start the process that guards the knobs"
            )
        return process


def main() -> None:
    """The guard process."""
    path, descriptor, name, claims = sys.argv[1:5]
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), b"ready\n")
    sys.stdin.buffer.read()
    folder = StateFolder(Path(path), int(descriptor))
    journal = Journal.load(folder, name, notify=lambda _: None)
    if journal is None:
        folder.remove(f"{name}.lock")
        return
    job = journal.found.job
    if job and job.is_running():
        _hold_until_the_job_ends(journal)
    elif journal.found.hold and journal.latest.safe_values:
        _hold_for_a_successor(journal, journal.found.hold)
    restore(journal, Restoration(), map(int, claims.split()))


def _hold_for_a_successor(journal: Journal, hold: Hold) -> None:
    journal.write_safe(ProcessTree(list))
    until_s = time.monotonic() + (hold.longest_s or math.inf)
    while time.monotonic() < until_s and not journal.is_released:
        if hold.cgroup and not Cgroup({"cpu": Path(hold.cgroup)}).threads():
            return
        time.sleep(_POLL_S)


def _hold_until_the_job_ends(journal: Journal) -> None:
    processes, cpus = job_processes(journal), journal.latest.safe_cpus
    pinned: list[int] = []
    journal.write_safe(processes)
    while journal.found.job and journal.found.job.is_running():
        if cpus:
            pinned = processes.threads() or pinned
        time.sleep(_POLL_S)
    # Without a cgroup, what the job leaves running can no longer be found from its first process.
    pin(ProcessTree(lambda: pinned), journal.found.cpus)
