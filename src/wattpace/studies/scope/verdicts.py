"""The claims of the SCOPE thesis's chapters 3 and 6, held against our runs."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from statistics import fmean
from typing import Any

from wattpace.estimates import ratio
from wattpace.files.results import Row
from wattpace.studies.claims import Claim, beyond, bound, every, factor
from wattpace.studies.scope.measures import Measures, mean
from wattpace.tuner import DEFAULT_POLICY

# Each other policy's figure over SCOPE's, and for speed the other way round.
_RATES = {"offline": 3.62, "rapl": 54.1, "bo": 45.88, "stageopt": 11.93, "scope-no": 1.38}
_MAGNITUDES = {"offline": 1.05, "rapl": 1.04, "bo": 1.49, "stageopt": 1.40, "scope-no": 1.04}
_SPEEDUPS = {"offline": 1.07, "rapl": 9.5, "stageopt": 1.11, "scope-no": 1.05}
_MODEL_RATES = {"mlp": 4.54, "linear": 10.82, "forest": 12.0}
_RATE_PCT, _SPEEDUP, _SAMPLE_MS = 0.93, 1.60, 50


def verdicts(measures: Measures) -> list[Claim]:
    """Each claim under its research question, and then our default's figures."""
    parts = (_borrowing, _safety_and_speed, _locality, _intervals, _models, _overheads, _offline)
    return [claim for part in (*parts, _default) for claim in part(measures)]


def _over(groups: Mapping[Any, list[Row]], metric: str, above: object, below: object) -> float:
    return ratio(mean(groups[above], metric), mean(groups[below], metric))


def _borrowing(measures: Measures) -> Iterator[Claim]:
    cases = {"jobs": ("job", 17), "inputs": ("input (modelled)", 18)}
    for group, (other, thesis_pct) in cases.items():
        rates = measures.borrowed_violation_pct(group).values()
        yield Claim(
            f"Ch. 3 Time over the cap on the safe settings of another {other}",
            f"{thesis_pct}% in one pair",
            f"worst pair {max(rates):.1f}%, mean {fmean(rates):.1f}%" if rates else "not run",
            max(rates) > _RATE_PCT if rates else None,
            f"in some pair, more than the {_RATE_PCT}% that the thesis gives for SCOPE",
        )


def _safety_and_speed(measures: Measures) -> Iterator[Claim]:
    runs = measures.policies
    rate_pct = mean(runs["scope"], "violation_pct")
    yield Claim(
        "RQ1 SCOPE's time over the cap",
        f"{_RATE_PCT}%",
        f"{rate_pct:.2f}%",
        rate_pct <= 2 * _RATE_PCT,
        "at most twice the thesis's",
    )
    for name, metric, thesis in (
        ("rate", "violation_pct", _RATES),
        ("magnitude", "violation_magnitude", _MAGNITUDES),
    ):
        for other in filter(runs.__contains__, thesis):
            ours = _over(runs, metric, other, "scope")
            yield factor(f"RQ1 Violation {name}, {other} ÷ SCOPE", thesis[other], ours)
    yield factor("RQ2 SCOPE's speed-up", _SPEEDUP, mean(runs["scope"], "speedup"))
    for other in filter(runs.__contains__, _SPEEDUPS):
        ours = _over(runs, "speedup", "scope", other)
        yield factor(f"RQ2 Speed-up, SCOPE ÷ {other}", _SPEEDUPS[other], ours)


def _locality(measures: Measures) -> Iterator[Claim]:
    runs, gammas = measures.policies, measures.gammas
    wide, local = "scope-no", "scope"
    yield factor("RQ3 Safe set's size, scope-no ÷ SCOPE", 4.9, _over(runs, "poc_pct", wide, local))
    yield factor("RQ3 Coverage, SCOPE ÷ scope-no", 1.96, _over(runs, "coverage_pct", local, wide))
    yield factor("RQ3 AVM, scope-no ÷ SCOPE", 1.35, _over(runs, "avm", wide, local))
    rates, speedups = (_over(gammas, metric, 0.5, 1) for metric in ("violation_pct", "speedup"))
    yield factor("RQ4 Violation rate, γ = 0.5 ÷ γ = 1", 3.04 / _RATE_PCT, rates)
    yield factor("RQ4 Speed-up, γ = 0.5 ÷ γ = 1", 1.75 / _SPEEDUP, speedups)


def _is_lowest(groups: Mapping[str, list[Row]], metric: str, name: str) -> bool:
    return all(mean(groups[name], metric) <= mean(runs, metric) for runs in groups.values())


def _intervals(measures: Measures) -> Iterator[Claim]:
    yield every(
        "RQ5 SCOPE has the fewest violations at every interval",
        {f"{s} s": _is_lowest(v, "violation_pct", "scope") for s, v in measures.intervals.items()},
        "at each, no more than offline, bo, stageopt and scope-no",
    )


def _models(measures: Measures) -> Iterator[Claim]:
    runs = measures.models
    for model, thesis in _MODEL_RATES.items():
        ours = _over(runs, "violation_pct", model, "gp")
        yield factor(f"RQ6 Violation rate, {model} ÷ gp", thesis, ours)
    yield factor("RQ6 Speed-up, gp ÷ mlp", 1.43, _over(runs, "speedup", "gp", "mlp"))
    gaps = {model: abs(_over(runs, "speedup", model, "gp") - 1) for model in ("linear", "forest")}
    yield bound("RQ6 linear and forest differ from gp in speed-up", "1% and 7%", gaps, 0.1)


def _overheads(measures: Measures) -> Iterator[Claim]:
    ms = {name: mean(runs, "sample_ms") for name, runs in measures.policies.items()}
    yield Claim(
        "RQ7 SCOPE's time for a sample (measured)",
        f"{_SAMPLE_MS} ms",
        f"{ms['scope']:.2g} ms",
        ms["scope"] <= _SAMPLE_MS,
        "at most the thesis's",
    )
    first, second, *_ = sorted(("bo", "scope", "scope-no", "stageopt"), key=ms.__getitem__)
    yield Claim(
        "RQ7 The cheapest two that learn in the run (measured)",
        "bo, scope",
        f"{first}, {second}",
        (first, second) == ("bo", "scope"),
        "the same order",
    )


def _offline(measures: Measures) -> Iterator[Claim]:
    speedups, rates = (
        [mean(runs, metric) for runs in measures.sample_shares.values()]
        for metric in ("speedup", "violation_pct")
    )
    yield Claim(
        "6.8 Offline is faster with more samples",
        "yes",
        ", ".join(f"{speedup:.2f}×" for speedup in speedups),
        all(fewer <= more for fewer, more in pairwise(speedups)),
        "the speed-up never falls",
    )
    yield Claim(
        "6.8 More samples need not make Offline safer",
        "yes",
        ", ".join(f"{rate:.2f}%" for rate in rates),
        any(fewer < more for fewer, more in pairwise(rates)),
        "the violation rate rises at some step",
    )


def _default(measures: Measures) -> Iterator[Claim]:
    ours, theirs = measures.policies[DEFAULT_POLICY], measures.policies["scope"]
    forms = {
        "speedup": ("Speed-up", "{:.2f}×"),
        "over_oracle": ("Time ÷ the oracle's", "{:.2f}×"),
        "violation_pct": ("Time over the cap", "{:.2f}%"),
    }
    for metric, (name, form) in forms.items():
        figures = " against ".join(form.format(mean(runs, metric)) for runs in (ours, theirs))
        yield beyond(f"{name}, {DEFAULT_POLICY} against SCOPE", figures)
    fastest = max(mean(timed["scope"], "speedup") for timed in measures.intervals.values())
    yield beyond(
        f"Speed-up, {DEFAULT_POLICY} against SCOPE at its fastest interval",
        f"{mean(ours, 'speedup'):.2f}× against {fastest:.2f}×",
    )
