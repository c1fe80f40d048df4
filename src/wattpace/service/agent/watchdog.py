"""A process that runs the tenant's cap command, so that a sprint ends even if the agent cannot.

Each line of input holds the nominal watts, the sprint's watts and its monotonic end.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

from wattpace.errors import MachineError
from wattpace.sources.shell import ShellCommand

_TIMEOUT_S = 10.0
_RETRY_S = 1.0
_LAST_TRIES = 3


class _Cap:
    def __init__(self, command: str) -> None:
        self._command = ShellCommand(command)
        self.in_force: tuple[str, float] | None = None

    def set(self, mode: str, watts: float, timeout_s: float = _TIMEOUT_S) -> bool:
        if self.in_force != (mode, watts):
            self.in_force = None
            try:
                variables = {"WATTPACE_MODE": mode, "WATTPACE_CAP_W": f"{watts:g}"}
                self._command.run(timeout_s, variables)
                self.in_force = mode, watts
            except MachineError as error:
                with suppress(OSError):
                    print(f"wattpace: the {mode} cap was not set: {error}", file=sys.stderr)
        return self.in_force is not None


def main() -> None:
    """Run until the input closes, and leave the nominal cap."""
    for number in signal.SIGTERM, signal.SIGHUP, signal.SIGINT:
        signal.signal(number, lambda *_: None)
    cap, nominal_w = _Cap(sys.argv[1]), None
    while orders := os.read(0, 2**16):
        nominal_w, sprint_w, until_s = map(float, orders.splitlines()[-1].split())
        left_s = until_s - time.monotonic()
        sprinting = left_s > 0 and cap.set("sprint", sprint_w, left_s)
        if sprinting and _has_orders(until_s - time.monotonic()):
            continue
        while not cap.set("nominal", nominal_w) and not _has_orders(_RETRY_S):
            pass
    for _ in range(_LAST_TRIES):
        if nominal_w is None or cap.set("nominal", nominal_w):
            break
        time.sleep(_RETRY_S)


def _has_orders(timeout_s: float) -> bool:
    return bool(select.select([0], [], [], max(timeout_s, 0))[0])


if __name__ == "__main__":
    main()
