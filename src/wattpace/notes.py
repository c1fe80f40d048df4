"""What the user should know about a run while it runs."""

import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_MOST_NOTES = 50
_QUIET_S = 60.0


class Notes:
    """Tells the user each thing once, as it happens, and keeps it for the summary."""

    def __init__(self) -> None:
        self.said: list[str] = []

    def __call__(self, note: str) -> None:
        if note not in self.said and len(self.said) < _MOST_NOTES:
            self.said.append(note)
            say(note)


class Log:
    """For a service: a note is said again once it has not come up for a minute."""

    def __init__(self) -> None:
        self.said: deque[str] = deque(maxlen=_MOST_NOTES)
        self._latest_s: dict[str, float] = {}

    def __call__(self, note: str) -> None:
        now_s = time.monotonic()
        recent = {said: at_s for said, at_s in self._latest_s.items() if now_s - at_s < _QUIET_S}
        self._latest_s = recent | {note: now_s}
        if note not in recent:
            self.said.append(note)
            say(note)


class Opening:
    """Passes notes on, but none before `line`. A refusal that comes first stays the one message."""

    def __init__(self, line: str | None, notify: Callable[[str], None]) -> None:
        self._line, self._notify = line, notify

    def __call__(self, note: str) -> None:
        self.say()
        self._notify(note)

    def say(self) -> None:
        """Say the line, unless it has been said."""
        if self._line:
            self._notify(self._line)
        self._line = None


def say(note: str) -> None:
    """Write to standard error. A closed terminal must not end the governing."""
    with suppress(OSError):
        print(f"wattpace: {note}", file=sys.stderr, flush=True)
