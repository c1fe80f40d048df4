"""The sprinting game: workloads, mechanisms, privacy, learners, solvers, simulator."""

from typing import TYPE_CHECKING

from wattpace.rack.result import Result
from wattpace.rack.scenario import Breaker, Change, Learning, Privacy, Scenario, Taxes, Tenants
from wattpace.rack.workloads import Chain, Queue, Trace

if TYPE_CHECKING:
    from wattpace.rack.simulator import simulate

__all__ = [
    "Breaker",
    "Chain",
    "Change",
    "Learning",
    "Privacy",
    "Queue",
    "Result",
    "Scenario",
    "Taxes",
    "Tenants",
    "Trace",
    "simulate",
]


def __getattr__(name: str) -> object:
    # Imported on first use, so that a live rack's provider never loads numba.
    if name == "simulate":
        from wattpace.rack.simulator import simulate

        return simulate
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
