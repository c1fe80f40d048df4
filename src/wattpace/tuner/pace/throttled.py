"""The decision behind a throttle: the setting that gets most work through it."""

import math

import numpy as np

from wattpace.errors import InputError
from wattpace.tuner.pace.policy import _groundwork
from wattpace.tuner.pace.pool import Pool, sample_around
from wattpace.tuner.pace.scale import ObjectiveScale
from wattpace.tuner.pace.slots import Slots
from wattpace.tuner.pace.tracker import Tracker
from wattpace.tuner.policy import Policy, Problem

_LEAST_DUTY = 0.02
_LIGHT_BELOW = 0.9  # of the cap
_WORTH_LEAVING_THE_TOP = 0.05


class ThrottledPace(Policy):
    """Learns what each setting would draw and do unthrottled. `risk` scales its optimism."""

    def __init__(self, problem: Problem, *, risk: float = 1.0) -> None:
        super().__init__(problem)
        if not 0 < risk < math.inf:
            raise InputError(f"risk is {risk!r}: give a number above 0, where 1 is the default")
        self._optimism = 0.5 * risk**0.25
        self._features, priors, self._whole_space = _groundwork(problem.space)
        self._safety, self._objective = Tracker(priors.safety), Tracker(priors.objective)
        self._slots = Slots(self._features, self._free_slot)
        self._scale = ObjectiveScale()
        self._current = problem.start
        self._has_been_throttled = False

    def observe(self, index: int, objective: float | None, safety: float) -> None:
        problem = self.problem
        duty, idle = max(problem.duty or 1.0, _LEAST_DUTY), problem.idle or 0.0
        self._has_been_throttled |= duty < 1 or safety > _LIGHT_BELOW * problem.cap
        self._current = index
        row = self._slots.use(index)
        unthrottled = idle + max(safety - idle, 0) / duty
        self._safety.update(row, math.log(max(unthrottled, problem.cap / 1000)))
        if (log_objective := self._scale.convert(objective)) is not None:
            self._objective.update(row, log_objective - math.log(duty))

    def choose(self) -> int:
        problem, pool = self.problem, self._whole_space
        if not self._has_been_throttled:
            return problem.start
        if not pool:
            kept = np.append(self._slots.settings, problem.space.top)
            indices = sample_around(problem.space, self._current, kept, problem.rng)
            pool = Pool(indices, self._features.of(indices))
        row = self._slots.use(self._current)
        gain = self._slots.forecast(pool, self._objective.belief().through(row, 0))
        draws = np.exp(self._slots.forecast(pool, self._safety.belief()).means.clip(max=80))
        idle = min(problem.idle or 0.0, 0.99 * problem.cap)
        duties = (problem.cap - idle) / np.maximum(draws - idle, problem.cap - idle)
        score = gain.means + np.log(duties) + self._optimism * np.sqrt(gain.variances)
        score[pool.indices.searchsorted(problem.space.top)] += _WORTH_LEAVING_THE_TOP
        return int(pool.indices[score.argmax()])

    def _free_slot(self, slot: int) -> None:
        self._safety.free_slot(slot)
        self._objective.free_slot(slot)
