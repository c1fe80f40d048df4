"""The decision behind a throttle: the setting that gets most work through it."""

import math

import numpy as np

from wattpace.tuner.pace.learner import Learner
from wattpace.tuner.pace.recall import Point
from wattpace.tuner.policy import Problem
from wattpace.tuner.space import Floats


class ThrottledPace(Learner):
    """Learns what each setting would draw and do unthrottled. `risk` scales its optimism."""

    def __init__(self, problem: Problem, *, risk: float = 1.0) -> None:
        super().__init__(problem, risk, self.constants.lags[:1])
        self._optimism = self.constants.throttled_optimism * risk**0.25
        self._top = self._row(problem.space.top)
        self._heaviest: Point | None = None
        self._lowest = math.inf
        self._light_readings = self._held_readings = 0

    def observe(self, index: int, objective: float | None, safety: float) -> None:
        constants, cap, duty = self.constants, self.problem.cap, self.problem.duty
        has_moved = index != self._current
        self._current, row, self._lowest = index, self._row(index), min(self._lowest, safety)
        if duty is not None and duty < constants.least_duty:
            return
        if duty is None and safety > constants.binding_share * cap:
            # A hardware limit shows only that the job would draw at least the cap.
            least = math.log(cap) + constants.hidden_excess * (index == self.problem.space.top)
            if not self._safety.readings or row @ self._safety.mean < least:
                self._safety.update(row, least + constants.peak_doubt)
            duty = float(self._duties(row @ self._safety.mean))
        else:
            duty, idle = duty or 1.0, self._idle_share()
            share = idle + (min(safety / cap, 1 / constants.resolution) - idle) / duty
            self._safety.update(row, math.log(max(share, constants.resolution)) + math.log(cap))
        if (log_objective := self._scale.convert(objective)) is not None:
            self._objective.update(row, log_objective - math.log(duty))

        mean = self._safety.mean
        self._light_readings = 0 if self._binds(self._top @ mean) else self._light_readings + 1
        self._held_readings = 0 if has_moved or self._light_readings else self._held_readings + 1
        if not self._heaviest or self._heaviest[0] @ mean > self._heaviest[1]:
            self._heaviest = row, float(row @ mean)

    def choose(self) -> int:
        constants, top, weights = self.constants, self.problem.space.top, self._safety.mean
        readings, light_readings = self._safety.readings, self._light_readings
        if not readings and self._current != top:
            return self._current
        binds = bool(readings) and self._binds(self._top @ weights)
        if not binds:
            # The top is held for a light job, unless it has been heavy lately or in its last run.
            is_starting = light_readings == readings
            if light_readings > constants.light_readings or (is_starting and not self._lessons):
                return top
            if is_starting and self._lessons:
                weights = self._safety.start.through(*self._lessons.peak).mean

        indices, rows = self._pool()
        scores = rows @ self._objective.mean + np.log(self._duties(rows @ weights))
        scores[indices.searchsorted(top)] += constants.top_bonus
        scores[indices.searchsorted(self._current)] += constants.throttled_stickiness
        if not binds:
            return int(indices[scores.argmax()])
        kept = self._shortlist(indices, scores.copy())
        moves = rows[kept] - self._row(self._current)
        variances = self._objective.variances(moves)
        hopes = self._optimism * np.sqrt(variances)
        # A job that stays throttled will repay a try that a short or bursty one would not.
        restlessness = min(
            self._held_readings // constants.restless_readings, constants.most_restless
        )
        doubts = np.sqrt(variances + self._safety.variances(moves))
        hopes += restlessness * np.maximum(doubts - constants.top_bonus, 0)
        return int(indices[kept[(scores[kept] + hopes).argmax()]])

    def _peak(self) -> Point:
        assert self._heaviest, "there has been a reading"
        return self._heaviest

    def _binds(self, log_draw: Floats) -> bool:
        return bool(log_draw > math.log(self.constants.binding_share * self.problem.cap))

    def _idle_share(self) -> float:
        """Idle power over the cap. A cap at or under it leaves the job a sliver."""
        constants, cap, idle = self.constants, self.problem.cap, self.problem.idle
        if idle is None:
            idle = min(constants.idle_share * cap, self._lowest)
        return min(idle / cap, constants.binding_share)

    def _duties(self, log_draws: Floats) -> Floats:
        """The share of time that the throttle would let the job run at these unthrottled draws."""
        idle, most = self._idle_share(), -math.log(self.constants.resolution)
        shares = np.exp(np.clip(log_draws - math.log(self.problem.cap), 0, most))
        return np.asarray((1 - idle) / (shares - idle))
