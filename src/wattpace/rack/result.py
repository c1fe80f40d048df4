"""What a simulation found, as arrays by epoch and kind of tenant."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wattpace.rack.scenario import Scenario
from wattpace.rack.workloads import Queue

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Result:
    """Means per server per round. Arrays named `tenant_` are [epoch, kind]; others are [epoch]."""

    scenario: Scenario
    tenant_gain: Array
    tenant_utility: Array
    tenant_sprint_fraction: Array  # of all rounds, those in recovery too
    emergency_rate: Array
    recovery_share: Array
    published_fraction: Array  # NaN where nothing was published
    figures: dict[str, Array]  # the policy's own, such as a price
    sigma: float
    seconds: float  # of playing and settling, without compiling and solving
    modes: dict[str, int] = field(default_factory=dict)  # epochs run in each, the usual one first

    @property
    def gain(self) -> Array:
        return self._rack_mean(self.tenant_gain)

    @property
    def utility(self) -> Array:
        return self._rack_mean(self.tenant_utility)

    @property
    def sprint_fraction(self) -> Array:
        return self._rack_mean(self.tenant_sprint_fraction)

    @property
    def tenant_queue_length(self) -> Array:
        """NaN for a kind that runs no queue."""
        workloads = [kind.workload for kind in self.scenario.tenants]
        costs = np.array([work.cost if isinstance(work, Queue) else np.nan for work in workloads])
        return np.asarray(abs(self.tenant_gain) / costs)

    @property
    def queue_length(self) -> Array:
        """The mean over the servers that run a queue, or NaN if none does."""
        return self._rack_mean(self.tenant_queue_length)

    @property
    def agent_steps_per_second(self) -> float:
        scenario = self.scenario
        return scenario.servers * scenario.epochs * scenario.rounds_per_epoch / self.seconds

    def _rack_mean(self, by_kind: Array) -> Array:
        weights = np.isfinite(by_kind) * [kind.servers for kind in self.scenario.tenants]
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(by_kind * weights, axis=1) / weights.sum(axis=1))

    def summary(self) -> dict[str, Any]:
        """The object that `rack simulate --json` prints."""
        scenario = self.scenario
        by_kind = ("gain", "utility", "sprint_fraction", "queue_length")
        means = {
            name: getattr(self, name) for name in (*by_kind, "emergency_rate", "recovery_share")
        }
        series = means | {"published_fraction": self.published_fraction} | self.figures
        tenant_means = {name: getattr(self, f"tenant_{name}").mean(axis=0) for name in by_kind}
        return {
            **scenario.model_dump(include={"policy", "emergencies", "rounds_per_epoch", "seed"}),
            "aligned": scenario.aligned,
            "servers": scenario.servers,
            **{name: float(values.mean()) for name, values in means.items()},
            "mode": next(iter(self.modes), None),
            "modes": self.modes,
            "sigma": self.sigma,
            "privacy": scenario.privacy.model_dump() | {"window_epochs": scenario.window_epochs}
            if self.sigma
            else None,
            "learning": scenario.learning.model_dump() if "pacs" in scenario.policy else None,
            "breaker": scenario.breaker.model_dump(),
            "changes": [change.model_dump(exclude_defaults=True) for change in scenario.changes],
            "seconds": self.seconds,
            "agent_steps_per_second": self.agent_steps_per_second,
            "tenants": [
                {"name": scenario.names[index], "servers": kind.servers}
                | {name: float(values[index]) for name, values in tenant_means.items()}
                for index, kind in enumerate(scenario.tenants)
            ],
            "epochs": [
                {"epoch": epoch} | {name: float(values[epoch]) for name, values in series.items()}
                for epoch in range(scenario.epochs)
            ],
        }
