"""Progress from a count that something else keeps, such as a server's total of tokens."""

from wattpace.machine.feed import Feed
from wattpace.machine.restore.journal import Notify
from wattpace.sources import open_source

_PERIOD_S, _PATIENCE_S = 0.25, 3.0


class Counted:
    """The source need not answer at first: it may be the job itself that serves it."""

    def __init__(self, source: str, notify: Notify) -> None:
        self._feed, self._notify = Feed(open_source(source, "--progress"), _PERIOD_S), notify
        self._before, self._silent_s = self._feed.latest(), 0.0

    def per_s(self, duration_s: float) -> float | None:
        """The count's growth since it last grew. None if it has not, or has been reset."""
        before, now = self._before, self._feed.latest()
        self._silent_s = 0.0 if now else self._silent_s + duration_s
        if self._silent_s > _PATIENCE_S:
            self._notify(f"--progress gives no count, as {self._feed.problem}")
        if before and now and now.value == before.value:
            return None
        self._before = now
        if before is None or now is None or now.value < before.value:
            return None
        return (now.value - before.value) / (now.at_s - before.at_s)

    def close(self) -> None:
        """Stop reading."""
        self._feed.close()
