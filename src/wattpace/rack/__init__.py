"""The sprinting game: workloads, mechanisms, privacy, learners, solvers, simulator."""

from wattpace.rack.result import Result
from wattpace.rack.scenario import Breaker, Change, Learning, Privacy, Scenario, Taxes, Tenants
from wattpace.rack.simulator import simulate
from wattpace.rack.workloads import Chain, Queue, Trace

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
