"""`wattpace watch`."""

import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from wattpace.cli.output import print_json
from wattpace.cli.server.live_view import clock, power_in_words, progress_in_words, setting_in_words
from wattpace.cli.server.machine_options import Json, StateDir
from wattpace.operate.monitor import WAITING, Snapshot, running_governors
from wattpace.tuner import Status

_LEVELS = "▁▂▃▄▅▆▇█"
_HISTORY = 60
_MOST_NODES_LISTED = 8
_REFRESH_S = 0.25
_NOTHING = "No run, daemon or cluster of this user is governing. For root's, use sudo."

_Histories = dict[tuple[str, str], deque[Snapshot]]


def watch(*, state_dir: StateDir = None, json: Json = False) -> None:
    """Show each running governor until Ctrl-C. With --json or into a pipe, show it once."""
    if json:
        print_json({"governors": [vars(one) for one in running_governors(state_dir)]})
        return
    console, histories = Console(markup=False, emoji=False, highlight=False), _Histories()
    if not console.is_terminal:
        console.print(_view(state_dir, histories))
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(_view(state_dir, histories), refresh=True)
            time.sleep(_REFRESH_S)


def _view(state_dir: Path | None, histories: _Histories) -> Group:
    tables: list[RenderableType] = []
    for snapshot in running_governors(state_dir):
        history = histories.setdefault((snapshot.kind, snapshot.name), deque(maxlen=_HISTORY))
        if snapshot not in history:
            history.append(snapshot)
        tables += [Text(f"{snapshot.kind} {snapshot.name}", "bold"), _table(snapshot, history)]
    return Group(*tables or [_NOTHING])


def _table(now: Snapshot, history: Sequence[Snapshot]) -> Table:
    status = "waiting for its cgroup" if now.status == WAITING else Status(now.status).message
    totals = f"{clock(now.duration_s)}, {now.over_cap_s:.0f} s over the cap, {now.energy_j:,.0f} J"
    rows = {
        "power": Text(power_in_words(now), "red" if _is_over(now) else ""),
        "lately": _sparkline(history),
        "setting": Text(setting_in_words(now)),
        "progress": Text(progress_in_words(now)),
        "nodes": Text(_nodes_in_words(now)),
        "status": Text(status, "" if now.status == Status.OK else "yellow"),
        "so far": Text(f"{totals} (read {time.monotonic() - now.taken_s:.0f} s ago)"),
    }
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for label, text in rows.items():
        if text:
            table.add_row(Text(label, "dim"), text)
    return table


def _is_over(snapshot: Snapshot) -> bool:
    return bool(snapshot.watts and snapshot.cap_w and snapshot.watts >= snapshot.cap_w)


def _sparkline(history: Sequence[Snapshot]) -> Text:
    """The top level is the highest cap shown, and a reading over its cap is red."""
    top_w = max(one.cap_w or one.watts or 1.0 for one in history)
    line = Text()
    for one in history if len(history) > 1 else ():
        level = min(int((one.watts or 0) / top_w * len(_LEVELS)), len(_LEVELS) - 1)
        line.append(_LEVELS[level] if one.watts else " ", "red" if _is_over(one) else "green")
    return line


def _nodes_in_words(snapshot: Snapshot) -> str:
    silent_first = sorted(snapshot.nodes.items(), key=lambda node: node[1] is not None)
    leases = snapshot.circuit.get("nodes")
    lines = [
        f"{url}  "
        + ("no reading" if watts is None else f"{watts:.1f} W")
        + (", lease {lease_w:.0f} W, {state}".format_map(leases[url]) if leases else "")
        for url, watts in silent_first[:_MOST_NODES_LISTED]
    ]
    more = len(silent_first) - len(lines)
    return "\n".join([*lines, f"and {more} more"] if more else lines)
