"""Pass each signal meant for the job on to it exactly once, and wake the loop when it ends."""

import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path

from wattpace.machine.restore.guard import signals_blocked

_RELAYED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")
STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_TIME_TO_REACH_THE_GROUP_S = 0.02


class StopSignals:
    """For a service with no job of its own: a signal ends the wait, so that knobs are restored."""

    def __init__(self) -> None:
        self.received = False
        for number in STOPPING:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(self, "received", True))

    def wait_until(self, deadline_s: float) -> bool:
        """Sleep until this monotonic time. False, and sooner, once a signal has come."""
        while not self.received and (left_s := deadline_s - time.monotonic()) > 0:
            time.sleep(min(left_s, 0.1))
        return not self.received


class SignalRelay:
    """The job shares our process group, so Ctrl-C and `kill -- -GROUP` reach it by themselves.

    A signal does not say whom else it went to. A witness in the group, which blocks them all,
    does: one that is pending there went to the whole group.
    """

    def __init__(self) -> None:
        relayed = map(signal.Signals.__getitem__, _RELAYED)
        # One that was ignored, as under nohup, stays ignored for the job too.
        self.handled = [number for number in relayed if signal.getsignal(number) != signal.SIG_IGN]
        self.asked_to_stop: int | None = None
        """The latest signal that asks for an end, whether or not the job heeded it."""
        self._undo = ExitStack()
        self._wake_up, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._undo.callback(os.close, self._wake_up)
        self._undo.callback(os.close, writer)
        self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
        for number in (*self.handled, signal.SIGCHLD):
            self._undo.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        self._witness = self._start_witness()

    @property
    def witness_pid(self) -> int:
        """A child of ours that is no part of the job."""
        return self._witness.pid

    def sleep(self, timeout_s: float, recipients: Callable[[], Iterable[int]] = tuple) -> None:
        """Wait for the time, or for a signal, which is passed on to those that lack it."""
        if not select.select([self._wake_up], [], [], max(timeout_s, 0))[0]:
            return
        received = [number for number in os.read(self._wake_up, 256) if number in self.handled]
        self.asked_to_stop = next((n for n in received if n in STOPPING), self.asked_to_stop)
        if received and (pids := recipients()):
            self._pass_on(received, pids)

    def sleep_through_children(self) -> None:
        """For a job that is being paused, whose every stop would wake us. Its end is seen later."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def _pass_on(self, numbers: Collection[int], pids: Iterable[int]) -> None:
        time.sleep(_TIME_TO_REACH_THE_GROUP_S)
        sent_to_group = self._pending_at_witness()
        for pid, number in product(pids, numbers):
            with suppress(ProcessLookupError, PermissionError):
                if not (os.getpgid(pid) == os.getpgrp() and sent_to_group >> (number - 1) & 1):
                    os.kill(pid, number)
        if sent_to_group:
            self._end_witness()
            self._witness = self._start_witness()

    def close(self) -> None:
        """Give the signals their earlier meaning."""
        self._end_witness()
        self._undo.close()

    def _end_witness(self) -> None:
        self._witness.kill()
        self._witness.communicate()

    def _start_witness(self) -> "subprocess.Popen[bytes]":
        with signals_blocked(signal.valid_signals()):
            quiet = subprocess.DEVNULL
            command = [shutil.which("cat", path=os.defpath) or "cat"]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)

    def _pending_at_witness(self) -> int:
        status = Path(f"/proc/{self._witness.pid}/status").read_text()
        return int(status.partition("ShdPnd:")[2].split()[0], 16)
