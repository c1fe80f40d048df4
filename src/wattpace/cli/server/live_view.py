"""A governor's latest interval in words, and a status line that keeps clear of the job's output."""

import os
from contextlib import suppress
from datetime import timedelta

from wattpace.errors import InputError
from wattpace.operate.monitor import Snapshot

_SAVE_CURSOR, _RESTORE_CURSOR = "\0337", "\0338"
_DOWN_SCROLLING, _UP = "\033D", "\033[A"
_UNITS = {
    "instructions": "instructions/s",
    "reported": "units/s",
    "source": "units/s",
    "gpu": "busy GPU GHz",
}


def power_in_words(snapshot: Snapshot) -> str:
    """The watts against the cap."""
    text = "no reading" if snapshot.watts is None else f"{snapshot.watts:.1f} W"
    text += " (estimated)" if snapshot.estimated else ""
    return text if snapshot.cap_w is None else f"{text}, cap {snapshot.cap_w:g} W"


def setting_in_words(snapshot: Snapshot) -> str:
    """Each knob's value."""
    return " ".join(f"{knob}={value:g}" for knob, value in snapshot.setting.items())


def progress_in_words(snapshot: Snapshot) -> str:
    """The rate of work where it has a unit, and the CPUs in use."""
    parts = [] if snapshot.busy_cpus is None else [f"{snapshot.busy_cpus:.2f} CPUs busy"]
    if snapshot.work_per_s is not None and snapshot.progress in _UNITS:
        parts.insert(0, f"{snapshot.work_per_s:.4g} {_UNITS[snapshot.progress]}")
    if snapshot.duty is not None and snapshot.duty < 0.995:
        parts.append(f"throttled to {snapshot.duty:.0%}")
    return ", ".join(parts)


def clock(seconds: float) -> str:
    """A duration as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))


class StatusLine:
    """Keeps the terminal's bottom row out of its scrolling region, and draws there.

    It writes to the terminal itself, so nothing reaches a pipe or file that the job writes to.
    """

    def __init__(self) -> None:
        try:
            # Without blocking, or Ctrl-S would stop the governing too.
            self._terminal = os.open("/dev/tty", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            raise InputError("--live needs a terminal: drop it, and use `wattpace watch`") from None
        self._rows = 0

    def __call__(self, snapshot: Snapshot) -> None:
        status = "" if snapshot.status == "ok" else snapshot.status.replace("_", " ")
        parts = [power_in_words(snapshot), status, setting_in_words(snapshot)]
        parts += [progress_in_words(snapshot), clock(snapshot.duration_s)]
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self._terminal)
            if rows < 3 or os.tcgetpgrp(self._terminal) != os.getpgrp():
                return
            if rows != self._rows:
                self._rows = rows
                self._write(f"{_DOWN_SCROLLING}{_UP}\033[J")  # frees the row if the cursor is on it
            text = " | ".join(filter(None, parts)).ljust(columns)[: columns - 1]
            self._draw(f"\033[1;{rows - 1}r", f"\033[0;7m{text}")

    def close(self) -> None:
        """Give the row back."""
        if self._rows:
            with suppress(OSError):
                self._draw("\033[r", "")
        os.close(self._terminal)

    def _draw(self, region: str, text: str) -> None:
        self._write(f"{_SAVE_CURSOR}{region}\033[{self._rows};1H\033[2K{text}{_RESTORE_CURSOR}")

    def _write(self, text: str) -> None:
        os.write(self._terminal, text.encode())
