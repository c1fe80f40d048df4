import math
import random

import pytest

from wattpace.control.divide import Claim, divide

SLACK_W = 1e-6


def random_claim(rng):
    least_w = rng.choice([0.0, rng.uniform(0, 100)])
    return Claim(
        demand_w=rng.choice([0.0, math.inf, rng.uniform(0, 500), rng.uniform(0, 500)]),
        least_w=least_w,
        most_w=least_w + rng.choice([0.0, math.inf, rng.uniform(0, 400), rng.uniform(0, 400)]),
        guaranteed_w=rng.choice([0.0, rng.uniform(0, 300)]),
        priority=rng.choice([0, 0, 1, -3]),
        weight=rng.choice([1.0, 10 ** rng.uniform(-2, 2)]),
    )


def test_no_watt_is_lost_and_none_could_go_to_a_better_claim():
    for seed in range(2000):
        rng = random.Random(seed)
        claims = [random_claim(rng) for _ in range(rng.randint(1, 7))]
        budget_w = sum(claim.least_w for claim in claims) + rng.uniform(0, 300 * len(claims))
        shares_w = divide(budget_w, claims)
        assert sum(shares_w) == pytest.approx(min(budget_w, sum(c.most_w for c in claims)))
        for claim, watts in zip(claims, shares_w, strict=True):
            assert claim.least_w <= watts <= claim.most_w + SLACK_W
            if watts > min(claim.demand_w, claim.most_w) - SLACK_W:
                continue
            is_owed = watts < claim.guaranteed_w - SLACK_W
            for other, other_w in zip(claims, shares_w, strict=True):
                if other_w < other.least_w + SLACK_W:
                    continue
                assert other_w < other.demand_w + SLACK_W, seed
                is_beyond = other_w > other.guaranteed_w + SLACK_W
                assert not (is_beyond and (is_owed or other.priority < claim.priority)), seed
                if is_owed or (is_beyond and other.priority == claim.priority):
                    level = (watts - claim.least_w) / claim.weight
                    assert (other_w - other.least_w) / other.weight < level + 1e-4, seed


def test_the_edges():
    assert divide(100, []) == []
    assert divide(60, [Claim(0, 40), Claim(500, 80)]) == [20, 40]
    assert divide(-5, [Claim(10), Claim(10, 5)]) == [0, 0]
    assert divide(100, [Claim(10), Claim(50, weight=3)]) == [20, 80]
    assert divide(math.inf, [Claim(math.inf), Claim(5, most_w=9)]) == [math.inf, 9]
