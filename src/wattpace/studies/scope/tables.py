"""The tables behind the SCOPE study's figures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wattpace.estimates import estimate
from wattpace.files.results import Row
from wattpace.studies.scope.measures import Measures, mean
from wattpace.studies.scope.plan import Outcome
from wattpace.tuner import DEFAULT_POLICY

_METRICS = ("speedup", "over_oracle", "violation_pct", "violation_magnitude", "sample_ms")
_SAFE_SET = {"poc_pct": "POC %", "coverage_pct": "coverage %", "avm": "AVM"}
_NEVER_OVER = ("static", "oracle")
ALL_JOBS = "all jobs"


def tables(measures: Measures) -> dict[str, list[Row]]:
    """Means with their intervals, watts over time, and `runs`, which holds every run."""
    policies, jobs = measures.policies, measures.jobs
    exploring = {name: runs for name, runs in policies.items() if name not in _NEVER_OVER}
    deciding = {name: runs for name, runs in exploring.items() if name != "rapl"}
    shares = {f"{share:.0%}": runs for share, runs in measures.sample_shares.items()}
    return {
        **{name: rows for group in measures.borrowed for name, rows in _borrowed(measures, group)},
        "policies": [{"policy": name} | _means(runs) for name, runs in policies.items()],
        "by_job": _by_job(policies, "policy", jobs),
        "by_cap": [
            {"job": job, "cap": cap, "policy": name} | _means(r for r in runs if r["cap"] == cap)
            for job in [*jobs, ALL_JOBS]
            for name, every_run in policies.items()
            for runs in [_of_job(every_run, job)]
            for cap in measures.size.caps
        ],
        "watts": [
            {"job": job} | row
            for job in jobs
            for row in _watts({name: measures.safest(name, job) for name in exploring})
        ],
        "safe_sets": [
            {"job": job}
            | {
                f"{policy} {heading}": mean(_of_job(policies[policy], job), metric)
                for policy in ("scope-no", "scope")
                for metric, heading in _SAFE_SET.items()
            }
            for job in [*jobs, ALL_JOBS]
        ],
        "gammas": _by_job(measures.gammas, "gamma", jobs),
        "intervals": [
            {"interval_s": interval_s, "policy": name} | _means(runs)
            for interval_s, timed in measures.intervals.items()
            # Our default has no interval, and stands beside each.
            for name, runs in (timed | {DEFAULT_POLICY: policies[DEFAULT_POLICY]}).items()
        ],
        "models": _by_job(measures.models, "model", jobs),
        "overheads": _by_job(deciding, "policy", jobs),
        "offline": _by_job(shares, "sampled", jobs),
        "runs": [run for outcome in measures.outcomes.values() for run in outcome.scores],
    }


def _means(runs: Iterable[Row]) -> Row:
    runs = list(runs)
    row: Row = {"runs": len(runs)}
    for metric in _METRICS:
        row[metric], row[f"{metric}_ci95"] = estimate(run[metric] for run in runs)
    return row


def _of_job(runs: list[Row], job: str) -> list[Row]:
    return [run for run in runs if job in (run["job"], ALL_JOBS)]


def _by_job(groups: Mapping[Any, list[Row]], column: str, jobs: Sequence[str]) -> list[Row]:
    return [
        {"job": job, column: value} | _means(_of_job(runs, job))
        for job in [*jobs, ALL_JOBS]
        for value, runs in groups.items()
    ]


def _watts(outcomes: Mapping[str, Outcome]) -> list[Row]:
    return [
        {"run": name, "second": second, "watts": watts, "cap_w": outcome.example["cap_w"]}
        for name, outcome in outcomes.items()
        for second, watts in enumerate(outcome.example["watts"], start=1)
    ]


def _borrowed(measures: Measures, group: str) -> Iterable[tuple[str, list[Row]]]:
    """Every pair's violations, and a run of the worst pair. One job alone has no pair."""
    outcomes, pairs = measures.borrowed[group], measures.borrowed_violation_pct(group)
    if not pairs:
        return
    rows = [
        {"job": job, "safe_for": source} | _means(outcome.scores)
        for (job, source), outcome in outcomes.items()
    ]
    yield f"borrowed_{group}", rows
    job, source = max(pairs, key=pairs.__getitem__)
    shown = {f"{job}, on settings safe for {s}": outcomes[job, s] for s in (job, source)}
    yield f"borrowed_{group}_watts", _watts(shown)
