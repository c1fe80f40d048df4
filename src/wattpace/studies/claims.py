"""A thesis's claim beside our figure, and the rules that say whether it is reproduced."""

import math
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    """`reproduced` is None where our runs cannot tell, and for what the thesis does not claim."""

    claim: str
    thesis: str
    ours: str
    reproduced: bool | None
    rule: str


def factor(claim: str, thesis: float, ours: float) -> Claim:
    """A ratio is reproduced if ours lies on the same side of 1, at least half as far in logs."""
    bar = math.sqrt(thesis)
    return Claim(
        claim,
        times(thesis),
        times(ours),
        None if math.isnan(ours) else ours >= bar if thesis > 1 else ours <= bar,
        f"half the effect: at {'least' if thesis > 1 else 'most'} {bar:.3f}×",
    )


def bound(claim: str, thesis: str, ours: Mapping[str, float], most: float) -> Claim:
    """A limit on a share is reproduced if every case keeps it. The worst case is shown."""
    worst = max(ours, key=ours.__getitem__)
    kept = sum(share <= most for share in ours.values())
    return Claim(
        claim,
        thesis,
        f"{ours[worst]:z.1%} on {worst}; {kept} of {len(ours)} keep it",
        kept == len(ours),
        f"at most {most:.0%} in every case",
    )


def every(claim: str, holds: Mapping[str, bool], rule: str = "in every case") -> Claim:
    """A statement about all cases is reproduced if none is an exception."""
    exceptions = [name for name, held in holds.items() if not held]
    ours = f"{len(holds) - len(exceptions)} of {len(holds)}"
    if 0 < len(exceptions) <= min(3, len(holds) - 1):
        ours += f"; not {', '.join(exceptions)}"
    return Claim(
        claim, "yes", ours if holds else "not run", not exceptions if holds else None, rule
    )


def beyond(claim: str, ours: str) -> Claim:
    """A figure of our default policy, about which the thesis says nothing."""
    return Claim(claim, "no claim", ours, None, "")


def times(ratio: float) -> str:
    """A ratio as text."""
    if math.isnan(ratio):
        return "nothing to compare"
    return "∞" if math.isinf(ratio) else f"{ratio:.3g}×" if ratio >= 10 else f"{ratio:.2f}×"
