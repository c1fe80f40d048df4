"""The one function that workers run. An edit to this file makes finished runs stale."""

from functools import partial
from typing import Any

from wattpace.rack import Scenario, simulate
from wattpace.rack.pacs import Pacs, PacsNoNoise
from wattpace.rack.simulator import PolicyMaker

# One thread, because each core has a worker of its own.
LEARNERS: dict[str, PolicyMaker] = {
    "pacs": partial(Pacs, threads=1),
    "pacs-no-noise": partial(PacsNoNoise, threads=1),
}
SERIES = ("gain", "utility", "sprint_fraction", "queue_length", "emergency_rate")


def simulate_rack(scenario: Scenario) -> dict[str, Any]:
    """Each series by epoch, and the deviation of the noise."""
    result = simulate(scenario, policy=LEARNERS.get(scenario.policy))
    return {name: getattr(result, name) for name in SERIES} | {"sigma": result.sigma}
