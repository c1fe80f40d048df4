"""How another local process changes a running governor's cap, through a Unix socket.

A request is one line of JSON with any of `standing_w`, `sprint_w` and `sprint_until_s`. The answer
has all three as they then stand, or `error`. Whoever may write to the socket may set any cap.
"""

import json
import os
import socket
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from wattpace.errors import InputError, MachineError
from wattpace.governor.cap import Cap, Caps
from wattpace.job.user import User, files_as

_TIMEOUT_S = 1.0
_LONGEST_LINE = 1024


class CapControl:
    """The governor's end. The socket is `owner`'s, or else ours, and its group may write too."""

    def __init__(self, path: Path, cap: Cap, owner: User | None = None) -> None:
        self._cap, self._path, self._owner = cap, path.absolute(), owner
        with files_as(owner):
            self._socket = _listen(path)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def caps(self) -> Caps:
        """As the requests so far have left them."""
        return self._cap.caps()

    def close(self) -> None:
        """Stop listening, and remove the socket. A second call does nothing."""
        if self._socket.fileno() < 0:
            return
        with suppress(OSError), files_as(self._owner):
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
                    answer = self._answer(stream.readline(_LONGEST_LINE))
                    stream.write(json.dumps(answer).encode() + b"\n")

    def _answer(self, line: bytes) -> dict[str, object]:
        try:
            request = {name: float(value) for name, value in json.loads(line).items()}
            return asdict(self._cap.change(request))
        except InputError as error:
            return {"error": str(error)}
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            return {"error": "give numbers for standing_w, sprint_w or sprint_until_s"}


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
