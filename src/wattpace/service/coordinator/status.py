"""What the provider watches: a page, and Prometheus metrics with no label for a tenant."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from fastapi import Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wattpace.service.coordinator import accounts, members
from wattpace.service.coordinator.service import STATES, Coordinator

_MOST_TENANTS, _MOST_EPOCHS = 100, 12
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


class _Figure(NamedTuple):
    name: str
    label: str
    value: float | None


def _figures(coordinator: Coordinator) -> list[_Figure]:
    rack = coordinator.rack
    seen, bulletin, privacy = rack.observed, rack.published.bulletin, rack.published.privacy
    return [
        _Figure("power_watts", "Watts in the last round", seen.total_w),
        _Figure("rating_watts", "Breaker's rating, watts", coordinator.config.rating),
        _Figure("sprinting_servers", "Sprinted in the last round", seen.sprinting),
        _Figure("safe_seats", "Can sprint at once", bulletin.safe_seats),
        _Figure("servers", "Servers seated", len(rack.roster)),
        _Figure("agents", "Agents connected", len(coordinator.announcer)),
        _Figure("unmetered_servers", "Unmetered in the last round", len(seen.unmetered)),
        _Figure("emergencies_total", "Emergencies", rack.emergencies),
        _Figure("price", "Price of a sprint", bulletin.price),
        _Figure("allowance", "Allowance, sprints a round", bulletin.allowance),
        _Figure("published_fraction", "Noised fraction, last epoch", bulletin.fraction),
        _Figure("window_epsilon", "Epsilon spent in the window", privacy["window_spent"]),
        _Figure("total_epsilon", "Epsilon spent in all", privacy["total_spent"]),
    ]


def page(coordinator: Coordinator) -> Response:
    """The status page."""
    published, ledger = coordinator.rack.published, coordinator.ledger
    html = _template().render(
        **vars(published),
        meaning=STATES[published.round.state],
        figures=_figures(coordinator),
        unmetered=coordinator.rack.observed.unmetered,
        epochs=accounts.published(ledger, published.bulletin.epoch, _MOST_EPOCHS),
        tenants=members.list_tenants(ledger, _MOST_TENANTS),
        all_tenants=ledger.value("SELECT count(*) FROM tenants"),
    )
    return HTMLResponse(html, headers=_PAGE_HEADERS)


def metrics(coordinator: Coordinator) -> Response:
    """The same figures for Prometheus. One that is unknown is left out."""
    return Response(generate_latest(_Metrics(coordinator)), media_type=CONTENT_TYPE_LATEST)


class _Metrics(Collector):
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    def collect(self) -> Iterator[Metric]:
        published = self._coordinator.rack.published
        for name, label, value in [
            *_figures(self._coordinator),
            _Figure("epochs_total", "Epochs closed", published.bulletin.epoch),
            _Figure("releases_total", "Counts published", published.privacy["releases"]),
            _Figure("open", "Whether sprints are allowed", published.round.state == "open"),
        ]:
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            if value is not None:
                yield family(f"wattpace_rack_{name}", label, value)


@cache
def _template() -> Template:
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters["figure"] = _figure
    return pages.get_template("status.html")


def _figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
