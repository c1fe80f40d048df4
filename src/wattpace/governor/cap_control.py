"""How another local process changes a running governor's cap, through a Unix socket.

There is a standing cap, and a sprint cap that holds until a time on the machine's monotonic
clock. The governor ends a sprint itself, so whoever asked for it may die or freeze.

A request is one line of JSON with any of `standing_w`, `sprint_w` and `sprint_until_s`. The answer
has all three as they then stand, or `error`. Whoever may write to the socket may set any cap.
"""

import json
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from wattpace.errors import InputError, MachineError

LONGEST_SPRINT_S = 3600.0
_LOOK_EVERY_S = 0.05
_SHORTEST_INTERVAL = 0.2  # of the usual one: a shorter reading would be mostly noise
_TIMEOUT_S = 1.0
_LONGEST_LINE = 1024


@dataclass(frozen=True)
class Caps:
    """The standing cap, and the latest sprint, which may be over."""

    standing_w: float
    sprint_w: float = 0.0
    sprint_until_s: float = 0.0

    def at(self, monotonic_s: float) -> float:
        """The cap in force at that time."""
        return self.sprint_w if monotonic_s < self.sprint_until_s else self.standing_w


class CapControl:
    """The governor's end. Its user and its group may write to the socket."""

    def __init__(self, path: Path, standing_w: float) -> None:
        self.caps = Caps(standing_w)
        """May also be replaced from inside the process."""
        self._socket = _listen(path)
        self._path = path.absolute()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def waiting(
        self, wait_until: Callable[[float], bool], heed: Callable[[float, float], None]
    ) -> Callable[[float], bool]:
        """A `wait_until` for the governor that ends an interval where the cap changes.

        `heed` is given the cap in force and the standing cap before each return.
        """
        heeded_w = self.caps.standing_w

        def wait(deadline_s: float) -> bool:
            nonlocal heeded_w
            shortest_s = _SHORTEST_INTERVAL * (deadline_s - time.monotonic())
            soonest_s = time.monotonic() + shortest_s
            while True:
                now_s, ends_s = time.monotonic(), self.caps.sprint_until_s
                # A sprint that ends just after the deadline stretches this interval.
                due_s = ends_s if now_s < ends_s < deadline_s + shortest_s else deadline_s
                running = wait_until(min(due_s, now_s + _LOOK_EVERY_S))
                now_s, caps = time.monotonic(), self.caps
                changed = caps.at(now_s) != heeded_w and now_s >= soonest_s
                if not running or changed or now_s >= due_s:
                    heeded_w = caps.at(now_s)
                    heed(heeded_w, caps.standing_w)
                    return running

        return wait

    def close(self) -> None:
        """Stop listening, and remove the socket."""
        with suppress(OSError):
            self._path.unlink()
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()

    def _serve(self) -> None:
        with suppress(OSError):  # closing ends `accept`
            while True:
                connection, _ = self._socket.accept()
                with suppress(OSError), connection, connection.makefile("rwb") as stream:
                    connection.settimeout(_TIMEOUT_S)
                    try:
                        self.caps = _changed(self.caps, stream.readline(_LONGEST_LINE))
                        answer = asdict(self.caps)
                    except InputError as error:
                        answer = {"error": str(error)}
                    stream.write(json.dumps(answer).encode() + b"\n")


def change_caps(
    path: Path, *, standing_w: float | None = None, sprint: tuple[float, float] | None = None
) -> Caps:
    """Ask the governor at `path`, and return its caps. With no change, only look.

    `sprint` is watts and the `time.monotonic()` at which they end. A new standing cap, or a sprint
    whose time has passed, ends the sprint under way.
    """
    request = {} if standing_w is None else {"standing_w": standing_w}
    if sprint:
        request["sprint_w"], request["sprint_until_s"] = sprint
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(_TIMEOUT_S)
            connection.connect(os.fspath(path))
            connection.sendall(json.dumps(request).encode() + b"\n")
            answer = json.loads(stream.readline(_LONGEST_LINE))
    except (OSError, ValueError) as error:
        raise MachineError(
            f"no governor answers at {path} ({error}): start one with --control {path}, "
            "and run as its user or in its group"
        ) from error
    if "error" in answer:
        raise InputError(answer["error"])
    return Caps(**answer)


def _changed(caps: Caps, line: bytes) -> Caps:
    try:
        request = {name: float(value) for name, value in json.loads(line).items()}
        if "standing_w" in request:
            caps = Caps(request["standing_w"])
        caps = replace(caps, **request)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InputError("give numbers for standing_w, sprint_w or sprint_until_s") from None
    now_s = time.monotonic()
    if not caps.sprint_until_s <= now_s + LONGEST_SPRINT_S:
        raise InputError(f"a sprint may last {LONGEST_SPRINT_S:g} s at most: give an earlier end")
    for watts in caps.standing_w, caps.at(now_s):
        if not 0 < watts < math.inf:
            raise InputError(f"the cap is {watts:g} W: give a finite power above zero")
    return caps


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    # The mode must be right from the start: a later chmod could be led elsewhere by a link.
    mask = os.umask(0o117)
    try:
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                try:
                    probe.connect(os.fspath(path))
                except ConnectionRefusedError:
                    path.unlink()  # a killed governor left it
        listener.bind(os.fspath(path))
    except OSError as error:
        listener.close()
        raise InputError(
            f"cannot make the control socket {path}: {error.strerror or error}. Name another path"
        ) from error
    finally:
        os.umask(mask)
    listener.listen()
    return listener
