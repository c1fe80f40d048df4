"""The claims of the PACS thesis's chapter 5, held against our runs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean

from wattpace.estimates import estimate, ratio
from wattpace.studies.claims import Claim, beyond, bound, every, factor, times
from wattpace.studies.pacs.measures import Measures, label
from wattpace.studies.pacs.plan import DEFAULT, VARIANCES, Cell

_PLAIN = "pacs-no-noise"
_BIRTH_DEATH = ("M1", "M2", "M3")
# The queue after the change, as a share of dyprog's. Section 5.2.2 is read as "less by".
_ADAPTED = {
    "arrivals": ("5.6 After arrivals rise", {"Q1": 0.68, "Q2": 0.80, "Q3": 0.91, "Q4": 0.86}),
    "service": ("5.7 After service falls", {"Q1": 0.69, "Q2": 0.87, "Q3": 0.94, "Q4": 0.86}),
}


def verdicts(measures: Measures) -> list[Claim]:
    """Each claim under its figure's number, and then our default's figures."""
    parts = (_synthetic, _hybrid, _spark, _adapting, _noise, _default)
    return [claim for part in parts for claim in part(measures)]


def _gaps(ratios: Mapping[str, float]) -> dict[str, float]:
    return {name: abs(value - 1) for name, value in ratios.items()}


def _shortfalls(ratios: Mapping[str, float]) -> dict[str, float]:
    return {name: 1 - value for name, value in ratios.items()}


def _cooperative_is_best(measures: Measures, number: str, experiment: str) -> Claim:
    def is_best(cell: Cell) -> bool:
        utilities = measures.by_seed(cell, "utility")
        others = [cell._replace(policy=policy) for policy in ("dyprog", _PLAIN, "pacs")]
        leads = [estimate(utilities - measures.by_seed(other, "utility")) for other in others]
        return all(lead.mean + lead.ci95 >= 0 for lead in leads)

    return every(
        f"{number} Cooperative is the best of the four methods",
        {cell.workload: is_best(cell) for cell in measures.cells(experiment, "cooperative")},
        "in every case, no other is ahead by more than the 95% interval",
    )


def _noise_costs_little(measures: Measures, number: str, experiment: str, most: float) -> Claim:
    gaps = _gaps(measures.ratios(experiment, "pacs", _PLAIN))
    return bound(f"{number} PACS differs from PACS without noise", f"under {most:.0%}", gaps, most)


def _widening(measures: Measures, pairs: list[tuple[Cell, Cell]], claim: str) -> Claim:
    def width(cell: Cell) -> float:
        return estimate(measures.by_seed(cell, "utility")).ci95

    wider = {noisy.workload: width(noisy) > width(calm) for noisy, calm in pairs}
    return every(claim, wider, "a wider interval in every case")


def _noise_widens(measures: Measures, number: str, experiment: str) -> Claim:
    pairs = [(cell, cell._replace(policy=_PLAIN)) for cell in measures.cells(experiment, "pacs")]
    return _widening(measures, pairs, f"{number} Noise makes runs vary more")


def _synthetic(measures: Measures) -> Iterator[Claim]:
    yield _cooperative_is_best(measures, "5.1", "synthetic")
    yield _noise_costs_little(measures, "5.1", "synthetic", 0.02)
    yield _noise_widens(measures, "5.1", "synthetic")
    behind = _shortfalls(measures.ratios("synthetic", _PLAIN, "dyprog"))
    simple = {name: behind.pop(name) for name in _BIRTH_DEATH}
    yield bound("5.1 Without noise, PACS trails dyprog on M1 to M3", "as good", simple, 0.02)
    yield bound("5.1 Without noise, PACS trails dyprog on M4 to M8", "up to 10%", behind, 0.1)


def _hybrid(measures: Measures) -> Iterator[Claim]:
    yield _cooperative_is_best(measures, "5.2", "hybrid")
    extra = {name: cost - 1 for name, cost in measures.ratios("hybrid", _PLAIN, "dyprog").items()}
    first = extra.pop("Q1")
    claim = "5.2 Without noise, PACS costs {} than dyprog on {}"
    yield Claim(claim.format("less", "Q1"), "yes", f"{first:+.1%}", first < 0, "below 0%")
    yield bound(claim.format("more", "Q2 to Q4"), "under 1%", extra, 0.01)
    yield _noise_costs_little(measures, "5.2", "hybrid", 0.02)
    yield _noise_widens(measures, "5.2", "hybrid")
    yield _queues_are_similar(measures)
    gaps = _gaps(measures.ratios("hybrid", "pacs", _PLAIN, "sprint_fraction"))
    yield bound("5.4 Noise changes the fraction of sprinters", "negligibly", gaps, 0.02)


def _queues_are_similar(measures: Measures) -> Claim:
    gaps = {}
    for cell in measures.cells("utilisation", "dyprog"):
        exact, learnt = (
            measures.mean(c, "queue_length") for c in (cell, cell._replace(policy="pacs"))
        )
        gaps[label(cell)] = abs(learnt - exact) / max(exact, 1)  # two empty queues are alike
    claim = bound("5.3 PACS's queues differ from dyprog's at any load", "quite similar", gaps, 0.1)
    return replace(claim, rule=f"{claim.rule}, of dyprog's queue or of one task")


def _spark(measures: Measures) -> Iterator[Claim]:
    yield _cooperative_is_best(measures, "5.5", "spark")
    behind = _shortfalls(measures.ratios("spark", _PLAIN, "dyprog"))
    ahead = {name: gap < 0 for name, gap in behind.items() if name in ("pagerank", "kmeans")}
    yield every("5.5 Without noise, PACS beats dyprog on pagerank and kmeans", ahead)
    yield bound("5.5 Without noise, PACS trails dyprog on Spark", "under 2%", behind, 0.02)
    yield _noise_costs_little(measures, "5.5", "spark", 0.1)


def _adapting(measures: Measures) -> Iterator[Claim]:
    for change, (when, thesis) in _ADAPTED.items():
        ours = measures.ratios(change, "pacs", "dyprog", "queue_length", settled=True)
        for name, share in thesis.items():
            yield factor(f"{when}, PACS's queue ÷ dyprog's on {name}", share, ours[name])


def _noise(measures: Measures) -> Iterator[Claim]:
    least, middle, most = VARIANCES
    noisiest = [cell for cell in measures.cells("noise", "pacs") if cell.level == most]
    costs = [
        ratio(measures.mean(cell, "utility"), measures.mean(cell._replace(level=middle), "utility"))
        for cell in noisiest
    ]
    yield factor(f"5.8 Cost at a variance of {most} ÷ cost at {middle}", 1.4, fmean(costs))
    pairs = [(cell, cell._replace(level=least)) for cell in noisiest]
    yield _widening(measures, pairs, "5.8 More noise widens the interval")


def _default(measures: Measures) -> Iterator[Claim]:
    def span(ratios: Mapping[str, float]) -> str:
        values = ratios.values()
        return f"{times(fmean(values))} ({times(min(values))} to {times(max(values))})"

    for experiment, measure in {
        "synthetic": "utility",
        "hybrid": "cost",
        "spark": "utility",
    }.items():
        ratios = measures.ratios(experiment, DEFAULT, "pacs")
        yield beyond(f"{DEFAULT}'s {measure} ÷ PACS's, {experiment} applications", span(ratios))
    queues = measures.ratios("utilisation", DEFAULT, "pacs", "queue_length")
    worst = max(queues, key=queues.__getitem__)
    yield beyond(f"{DEFAULT}'s queue ÷ PACS's at worst", f"{times(queues[worst])} on {worst}")
    gains = measures.ratios("trips", DEFAULT, "dyprog", "gain")
    yield beyond(f"{DEFAULT}'s gain ÷ dyprog's when the breaker trips", span(gains))
    ours, theirs = (
        fmean(measures.mean(cell, "emergency_rate") for cell in measures.cells("trips", policy))
        for policy in (DEFAULT, "dyprog")
    )
    yield beyond(
        f"Rounds with a trip, {DEFAULT} against dyprog", f"{ours:.2%} against {theirs:.2%}"
    )
