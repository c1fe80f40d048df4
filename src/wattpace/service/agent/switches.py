"""How a server moves between its caps. Either way, something other than the agent ends a sprint."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from wattpace.errors import MachineError
from wattpace.governor.cap import Caps
from wattpace.governor.cap_control import change_caps
from wattpace.service.agent.config import AgentConfig


class Switch(Protocol):
    """What the agent needs of its server."""

    def set(self, caps: Caps) -> None:
        """Hold the sprint cap until its time, if that has not passed, and then the standing one."""

    def close(self) -> None:
        """Let go."""


def open_switch(config: AgentConfig) -> Switch:
    """The switch that the configuration names."""
    config.one_of("governor", "cap_command")
    if config.governor:
        return GovernorSwitch(config.governor)
    return CommandSwitch(config.cap_command or "", config.folder)


class GovernorSwitch:
    """A governor's control socket."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def set(self, caps: Caps) -> None:
        sprint = caps.sprint_w, caps.sprint_until_s
        change_caps(self._path, standing_w=caps.standing_w, sprint=sprint)

    def close(self) -> None:
        """Holds nothing open."""


class CommandSwitch:
    """The tenant's own command, run by the watchdog."""

    def __init__(self, command: str, folder: Path) -> None:
        self._command, self._folder = command, folder
        self._watchdog = self._start()

    def set(self, caps: Caps) -> None:
        if self._watchdog.poll() is not None:
            self.close()
            self._watchdog = self._start()
        assert self._watchdog.stdin
        try:
            orders = f"{caps.standing_w} {caps.sprint_w} {caps.sprint_until_s}\n"
            self._watchdog.stdin.write(orders.encode())
        except OSError as error:
            raise MachineError(f"the cap command's watchdog has gone: {error}") from error

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._watchdog.communicate()

    def _start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "wattpace.service.agent.watchdog", self._command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=self._folder,
            start_new_session=True,
        )
