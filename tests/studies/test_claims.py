import math

import pytest

from wattpace.studies import estimate
from wattpace.studies.claims import bound, every, factor


def test_ten_runs_get_the_thesis_t_score():
    values = [-1, 1] * 5
    assert estimate([*values, math.nan]) == pytest.approx((0, 2.262 / 3), abs=1e-3)


@pytest.mark.parametrize(
    ("thesis", "ours", "reproduced"),
    [
        (4, 2.01, True),
        (4, 1.99, False),
        (4, 0.25, False),
        (4, math.inf, True),
        (4, math.nan, None),
        (0.64, 0.79, True),
        (0.64, 0.81, False),
    ],
)
def test_a_ratio_needs_half_the_effect(thesis, ours, reproduced):
    assert factor("", thesis, ours).reproduced is reproduced


def test_one_exception_fails_a_claim_and_is_named():
    assert bound("", "", {"a": 0.01, "b": -0.5}, 0.02).reproduced
    assert every("", {"a": True}).reproduced
    for claim in (
        bound("", "", {"a": 0.01, "M4": 0.03}, 0.02),
        every("", {"a": True, "M4": False}),
    ):
        assert claim.reproduced is False
        assert "M4" in claim.ours
    assert every("", {}).reproduced is None
