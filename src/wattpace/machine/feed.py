"""A source that is read on a thread of its own, so that a slow one never holds up a tick."""

import threading
import time
from typing import NamedTuple

from wattpace.errors import WattpaceError
from wattpace.sources import Source

_READINGS_MISSED, _LEAST_PATIENCE_S = 3, 5.0


class Figure(NamedTuple):
    """One reading."""

    value: float
    at_s: float


class Feed:
    """It has been read once when it is made, so that a wrong source shows at the start."""

    def __init__(self, source: Source, period_s: float) -> None:
        self.label, self._source, self._period_s = source.label, source, period_s
        self._patience_s = max(_READINGS_MISSED * period_s, _LEAST_PATIENCE_S)
        self._figure: Figure | None = None
        self.problem = "it is slow to answer"
        """Why it is silent, if it is."""
        self._closed, has_tried = threading.Event(), threading.Event()
        threading.Thread(target=self._poll, args=[has_tried], daemon=True).start()
        has_tried.wait()

    def latest(self) -> Figure | None:
        """None while it is silent: it has given no figure for a few seconds."""
        figure = self._figure
        return figure if figure and time.monotonic() < figure.at_s + self._patience_s else None

    def close(self) -> None:
        """Stop reading."""
        self._closed.set()
        self._source.close()

    def _poll(self, has_tried: threading.Event) -> None:
        wait_s = 0.0
        while not self._closed.wait(wait_s):
            asked_s = time.monotonic()
            try:
                self._figure = Figure(self._source.read(), time.monotonic())
                self.problem = "it is slow to answer"
            except WattpaceError as error:
                self.problem = str(error)
            finally:
                has_tried.set()
            wait_s = max(asked_s + self._period_s - time.monotonic(), self._period_s / 2)
