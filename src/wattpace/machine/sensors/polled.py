"""Slow meters, polled off the control loop: a command, a BMC, a firmware meter."""

import threading
import time
from collections import deque
from collections.abc import Callable

from wattpace.errors import WattpaceError
from wattpace.machine.sensors.base import Sample, Sensor, plausible

_SLOWEST_REFRESH_S = 30.0
_LATE_FACTOR, _LEAST_PATIENCE_S = 3.0, 0.5


class PolledSensor(Sensor):
    """Keeps the latest reading of a meter that refreshes at its own pace, and learns that pace.

    Args:
        fetch: Gives watts or None, or raises an error that says why it cannot.
        period_s: The time between polls.
        lag_s: How far back a fresh reading reaches, by averaging or delay, beyond one refresh.
        refresh_s: What the meter's refresh is taken to be until it has shown, if it is stated.
    """

    is_counter = False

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
        self._period_s, self.lag_s = period_s, lag_s
        self.refresh_s = refresh_s or _SLOWEST_REFRESH_S
        self._opened_s = self._asked_s = self._answered_s = self._new_s = time.monotonic()
        self._latest = Sample(None, self._asked_s)
        self._changed_s: float | None = None
        self._gaps_s: deque[float] = deque(maxlen=8)
        self._answer_times_s = deque([0.0], maxlen=20)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_polling, daemon=True)
        self._thread.start()

    @property
    def is_starting(self) -> bool:
        return self._answered_s == self._opened_s and self._thread.is_alive()

    def sample(self) -> Sample:
        patience_s = max(_LATE_FACTOR * max(list(self._answer_times_s)), _LEAST_PATIENCE_S)
        if self._answered_s < self._asked_s < time.monotonic() - patience_s:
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
        except Exception as error:  # whatever it was, the next poll may succeed
            watts = None
            self.problem = str(error) if isinstance(error, WattpaceError) else repr(error)
        if watts is not None:
            self._answer_times_s.append(time.monotonic() - self._asked_s)
        is_changed = watts != self._latest.watts
        if is_changed and watts and self._latest.watts:
            self._learn_refresh()
        if is_changed or self._asked_s - self._new_s >= self.refresh_s:
            # A figure may be the mean since the refresh before, and be seen one poll late.
            reach_s = max(self.refresh_s - self._period_s, 0.0) if is_changed else self.refresh_s
            taken_after_s = (asked_before_s if is_changed else self._asked_s) - reach_s
            self._latest, self._new_s = Sample(watts, taken_after_s - self.lag_s), self._asked_s
        self._answered_s = time.monotonic()

    def _learn_refresh(self) -> None:
        # A steady load can repeat a figure, so the shortest gap between changes is the refresh.
        if self._changed_s is not None:
            self._gaps_s.append(self._asked_s - self._changed_s)
            self.refresh_s = min(*self._gaps_s, 2 * _SLOWEST_REFRESH_S)
        self._changed_s = self._asked_s
