"""The head's page: each limit, and each node's watts, lease and state over the last minutes."""

import time
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from math import isnan, nan
from typing import TYPE_CHECKING, Any

from wattpace.operate.monitor import Snapshot

if TYPE_CHECKING:
    from fastapi import FastAPI
    from jinja2 import Template

STATES = {
    "content": "has what it wants",
    "held": "would use more",
    "blind": "has no reading, and holds a safe level",
    "stuck": "cannot hold a lease, and counts at its worst case",
    "silent": "does not answer, and counts at the most that it may hold",
    "missing": "has never answered",
    "off": "is marked as off, and counts at nothing",
}
_SPAN_S, _EVERY_S = 600, 2.0
_POINTS = round(_SPAN_S / _EVERY_S)
_PER_PAGE = 60
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


@dataclass
class _History:
    """One point for each `_EVERY_S`, the latest last."""

    watts: "array[float]" = field(default_factory=lambda: array("f"))
    bounds_w: "array[float]" = field(default_factory=lambda: array("f"))
    states: list[str] = field(default_factory=list)

    def add(self, watts: float | None, bound_w: float, state: str) -> None:
        self.watts.append(nan if watts is None else watts)
        self.bounds_w.append(bound_w)
        self.states.append(state)
        del self.watts[:-_POINTS], self.bounds_w[:-_POINTS], self.states[:-_POINTS]

    def drawn(self, points: int, top_w: float) -> dict[str, Any]:
        """Paths in a box that is `points` wide and 100 high, and the spans of each state."""
        states = self.states[-points:]
        spans, at = [], points - len(states)
        for state, run in groupby(states):
            spans.append((at, width := len(list(run)), state))
            at += width
        watts, bounds = (_path(w[-points:], points, top_w) for w in (self.watts, self.bounds_w))
        return {"watts_path": watts, "bound_path": bounds, "spans": spans, "top_w": top_w}

    def top_w(self) -> float:
        return max(1.0, *self.bounds_w, *(watts for watts in self.watts if not isnan(watts)))


def _path(values_w: Sequence[float], points: int, top_w: float) -> str:
    moves, is_down = [], False
    for at, watts in enumerate(values_w, start=points - len(values_w)):
        if not isnan(watts):
            y = f"{100 - 95 * watts / top_w:.1f}"
            moves.append(f"V{y}h1" if is_down else f"M{at} {y}h1")
        is_down = not isnan(watts)
    return "".join(moves)


class Page:
    """A watcher. It is read on the server's thread."""

    def __init__(self) -> None:
        self._histories: dict[tuple[str, str], _History] = {}
        self._shown: tuple[Snapshot | None, dict[tuple[str, str], _History]] = None, {}
        self._points, self._began_s = 0, time.monotonic()

    def __call__(self, now: Snapshot) -> None:
        due = int((now.taken_s - self._began_s) / _EVERY_S) + 1
        new_points = min(due - self._points, _POINTS) if self._histories else 1
        self._points, kept = due, {}
        for part, bound in ("limits", "cap_w"), ("nodes", "lease_w"):
            for name, figures in now.circuit.get(part, {}).items():
                history = kept[part, name] = self._histories.get((part, name)) or _History()
                for _ in range(new_points if history.states else 1):
                    history.add(figures["watts"], figures[bound], figures.get("state", ""))
        self._histories, self._shown = kept, (now, kept)

    def add_route(self, app: "FastAPI") -> None:
        """Serve it at the root."""
        from fastapi.responses import HTMLResponse

        @app.get("/")
        async def page(start: int = 0) -> HTMLResponse:
            return HTMLResponse(self.html(max(start, 0)), headers=_HEADERS)

    def html(self, start: int = 0) -> str:
        """With the nodes from number `start` on, those in trouble first."""
        now, histories = self._shown
        circuit = (now and now.circuit) or {"limits": {}, "nodes": {}}
        points = max(30, *(len(history.states) for history in histories.values()), 0)
        is_well = ("content", "held", "off")
        nodes = sorted(circuit["nodes"].items(), key=lambda node: node[1]["state"] in is_well)
        shown = nodes[start : start + _PER_PAGE]
        top_w = max((histories["nodes", name].top_w() for name, _ in shown), default=1.0)
        limits = [(n, f, histories["limits", n]) for n, f in circuit["limits"].items()]
        return _template().render(
            now=now,
            age_s=time.monotonic() - now.taken_s if now else 0.0,
            points=points,
            span_s=points * _EVERY_S,
            limits=[f | h.drawn(points, h.top_w()) | {"name": n} for n, f, h in limits],
            nodes=[f | histories["nodes", n].drawn(points, top_w) | {"name": n} for n, f in shown],
            starts=range(0, len(nodes), _PER_PAGE),
            start=start,
            states=STATES,
        )


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters["watts"] = lambda watts: "–" if watts is None else f"{watts:,.0f} W"
    return pages.get_template("page.html")
