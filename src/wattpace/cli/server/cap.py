"""`wattpace cap`."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.server.machine_options import Json, StateDir
from wattpace.errors import InputError, MachineError
from wattpace.files.results import to_json
from wattpace.files.state import StateFolder
from wattpace.governor.cap_control import change_caps
from wattpace.operate.sockets import DAEMONS, running_names, socket_path
from wattpace.units import parse_seconds, parse_watts


def cap(
    watts: str | None = None,
    /,
    *,
    duration: Annotated[str | None, Parameter(name="--for")] = None,
    name: str | None = None,
    control: Path | None = None,
    state_dir: StateDir = None,
    json: Json = False,
) -> None:
    """Show or change the cap of a running daemon or cluster, as in: wattpace cap 60W

    Args:
        watts: The new cap. It holds until the next change, by this command or by the schedule.
        duration: Hold it only so long, and then go back.
        name: Which daemon or cluster, where several are running.
        control: In place of a name, the socket that a governor made for --control.
    """
    if name and control:
        raise InputError("--name and --control both say which governor: give one")
    if duration and watts is None:
        raise InputError("--for needs a cap to hold, as in: wattpace cap 60W --for 10min")
    cap_w = None if watts is None else parse_watts(watts, "the cap")
    with _socket(name, control, state_dir) as path:
        if cap_w and duration:
            until_s = time.monotonic() + parse_seconds(duration, "--for")
            caps = change_caps(path, sprint=(cap_w, until_s))
        else:
            caps = change_caps(path, standing_w=cap_w)
    now_s = time.monotonic()
    left_s = max(caps.sprint_until_s - now_s, 0.0)
    if json:
        print(to_json({"cap_w": caps.at(now_s), "standing_w": caps.standing_w, "for_s": left_s}))
    else:
        then = f" for {left_s:.0f} s, and then {_in_words(caps.standing_w)}" if left_s else ""
        print(f"The cap is {_in_words(caps.at(now_s))}{then}.")


def _in_words(cap_w: float) -> str:
    return f"{cap_w:g} W" if math.isfinite(cap_w) else "lifted"


@contextmanager
def _socket(name: str | None, control: Path | None, state_dir: Path | None) -> Iterator[Path]:
    if control:
        yield control
        return
    with closing(StateFolder.open(state_dir, DAEMONS)) as folder:
        running = running_names(folder)
        if not running:
            raise MachineError(
                f"no daemon or cluster of this user is running with the state folder "
                f"{folder.path.parent}: use its user (sudo) and --state-dir, or name a --control"
            )
        if name is None and len(running) == 1:
            name = running[0]
        if name is None or name not in running:
            found = f"is {name!r}" if name else "is missing"
            raise InputError(f"--name {found}: give one of {', '.join(running)}")
        yield socket_path(folder, name)
