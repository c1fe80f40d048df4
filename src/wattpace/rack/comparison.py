"""A result beside the quick baselines on the same rack."""

from typing import Any

from wattpace.rack.result import Result
from wattpace.rack.simulator import simulate

_BASELINES = ("dyprog", "rota", "greedy")
_FIGURES = ("gain", "utility", "sprint_fraction", "queue_length", "emergency_rate")


def beside_baselines(result: Result) -> list[dict[str, Any]]:
    """One row of whole-run means for the result's own policy, and then one for each baseline."""
    scenario = result.scenario
    others = (simulate(scenario.replace(policy=p)) for p in _BASELINES if p != scenario.policy)
    return [
        {"policy": run.scenario.policy} | {n: float(getattr(run, n).mean()) for n in _FIGURES}
        for run in (result, *others)
    ]
