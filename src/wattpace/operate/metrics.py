"""A governor's Prometheus metrics. Every label comes from a fixed set, or is an operator's name."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wattpace.notes import say
from wattpace.operate.monitor import WAITING, Snapshot
from wattpace.transport.app import Caller, new_app
from wattpace.transport.serving import Listener
from wattpace.transport.token_files import read_or_make_token
from wattpace.transport.tokens import digest
from wattpace.tuner import Status

_Values = Mapping[str, float | None]
_OF_A_CIRCUIT = (
    ("node", "lease_w", "lease_watts", "The most that each node may hold"),
    ("node", "fallback_w", "fallback_watts", "What each node holds with no head"),
    ("node", "is_held", "held", "1 for a node that would use more than its lease"),
    ("limit", "watts", "power_watts", "Each limit's meter, or else its nodes' total"),
    ("limit", "cap_w", "cap_watts", "Each limit's cap"),
    ("limit", "leased_w", "leased_watts", "The leases under each limit"),
)


class MetricsServer(Collector):
    """A watcher that serves the latest snapshot at /metrics. `add_routes` may add a page."""

    def __init__(
        self,
        address: str,
        token_file: Path,
        certificate: Path | None,
        key: Path | None,
        add_routes: Callable[[FastAPI], None] | None = None,
    ) -> None:
        self._listener = Listener(address, certificate, key)
        callers = {digest(read_or_make_token(token_file)): Caller("prometheus", "viewer")}
        app = new_app(callers.get, most_body_bytes=0)
        if add_routes:
            add_routes(app)

        @app.get("/metrics")
        async def metrics() -> Response:
            return Response(generate_latest(self), media_type=CONTENT_TYPE_LATEST)

        self._latest: Snapshot | None = None
        self._is_closed = False
        serve, arguments = self._listener.serve, (app, self._until_closed)
        self._thread = threading.Thread(target=serve, args=arguments, daemon=True)
        say(f"metrics are at {self._listener.url}/metrics")

    def __call__(self, snapshot: Snapshot) -> None:
        earlier, self._latest = self._latest, snapshot
        if earlier is None:
            # Only now: serving raises the limit on open files, which a job must not inherit.
            self._thread.start()

    def close(self) -> None:
        """Stop serving."""
        self._is_closed = True
        if self._latest:
            self._thread.join()
        self._listener.close()

    def collect(self) -> Iterator[Metric]:
        """A figure that is unknown is left out."""
        if (now := self._latest) is None:
            return
        age_s = time.monotonic() - now.taken_s
        for name, meaning, value in (
            ("cap_watts", "The cap in force", now.cap_w),
            ("busy_cpus", "The CPUs' worth of time in use", now.busy_cpus),
            ("duty_ratio", "The share of its time that the throttle let the job run", now.duty),
            ("reading_age_seconds", "The time since the last interval ended", age_s),
            ("governed_seconds_total", "The time governed", now.duration_s),
            ("over_cap_seconds_total", "The time at or over the cap", now.over_cap_s),
        ):
            yield _family(name, meaning, None, {"": value})
        watts_are = "estimated" if now.estimated else "measured"
        statuses = {status: status == now.status for status in (*map(str, Status), WAITING)}
        answering = {url: watts is not None for url, watts in now.nodes.items()}
        yield _family("power_watts", "The last interval", "watts_are", {watts_are: now.watts})
        energy_j = {watts_are: now.energy_j or None}
        yield _family("energy_joules_total", "The energy", "watts_are", energy_j)
        yield _family("work_per_second", "Progress", "source", {now.progress or "": now.work_per_s})
        yield _family("setting", "Each knob's value", "knob", now.setting)
        yield _family("status", "1 for the status that applies", "status", statuses)
        yield _family("node_power_watts", "Each node's reading", "node", now.nodes)
        yield _family("node_up", "0 for a node that gives no reading", "node", answering)
        for label, key, name, meaning in _OF_A_CIRCUIT if now.circuit else ():
            values = {part: figures[key] for part, figures in now.circuit[f"{label}s"].items()}
            yield _family(f"{label}_{name}", meaning, label, values)

    async def _until_closed(self) -> None:
        while not self._is_closed:
            await asyncio.sleep(0.1)


def _family(name: str, meaning: str, label: str | None, values: _Values) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"wattpace_{name}", meaning, labels=[label] if label else [])
    for label_value, value in values.items():
        if value is not None:
            family.add_metric([label_value] if label else [], value)
    return family
