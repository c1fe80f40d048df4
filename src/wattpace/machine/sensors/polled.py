"""Slow meters, polled off the control loop: a command, a BMC, a firmware meter."""

import threading
import time
from collections.abc import Callable

from wattpace.errors import WattpaceError
from wattpace.machine.sensors.base import Sample, Sensor, plausible

TIMEOUT_S = 10.0


class PolledSensor(Sensor):
    """Keeps the latest reading of a meter that refreshes at its own pace.

    Args:
        fetch: Gives watts or None, or raises a `WattpaceError` that says why it cannot.
        period_s: The time between polls.
        lag_s: How far back a fresh reading reaches, by averaging or delay.
        refresh_s: The longest that the meter serves one reading. A repeat within it is not new.
    """

    def __init__(
        self,
        fetch: Callable[[], float | None],
        *,
        name: str,
        covers: str,
        period_s: float,
        lag_s: float = 0.0,
        refresh_s: float = 0.0,
        on_close: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.covers, self._fetch, self._on_close = name, covers, fetch, on_close
        self._period_s, self._lag_s, self._refresh_s = period_s, lag_s, refresh_s
        self._opened_s = self._asked_s = self._answered_s = self._new_s = time.monotonic()
        self._latest = Sample(None, self._asked_s)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_polling, daemon=True)
        self._thread.start()

    @property
    def is_starting(self) -> bool:
        return self._answered_s == self._opened_s and self._thread.is_alive()

    def sample(self) -> Sample:
        if time.monotonic() - self._answered_s > 2 * self._period_s + TIMEOUT_S / 2:
            self.problem = "it has stopped answering"
            return Sample(None, self._answered_s)
        return self._latest

    def close(self) -> None:
        self._closed.set()
        self._on_close()

    def _keep_polling(self) -> None:
        while not self._closed.is_set():
            self._poll()
            self._closed.wait(self._asked_s + self._period_s - time.monotonic())

    def _poll(self) -> None:
        asked_before_s, self._asked_s = self._asked_s, time.monotonic()
        try:
            watts, self.problem = plausible(self._fetch()), Sensor.problem
        except WattpaceError as error:
            watts, self.problem = None, str(error)
        self._answered_s = time.monotonic()
        changed = watts != self._latest.watts
        if changed or self._asked_s - self._new_s >= self._refresh_s:
            taken_after_s = self._asked_s - self._refresh_s
            if changed:
                taken_after_s = max(taken_after_s, asked_before_s)
            self._latest, self._new_s = Sample(watts, taken_after_s - self._lag_s), self._asked_s
