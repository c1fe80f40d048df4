"""SCOPE (Kim, "Safe exploration for dynamic computer systems optimization") and its peers."""

import math
from abc import abstractmethod
from statistics import fmean
from typing import NamedTuple

import numpy as np

from wattpace.errors import InputError
from wattpace.tuner.policy import Policy, Problem
from wattpace.tuner.regressors import GaussianProcess, regressor
from wattpace.tuner.space import Floats, Indices

# Bounds on a decision's cost, which the thesis's runs were too short and small to reach.
_MAX_SAMPLES = 128
_MAX_CANDIDATES = 20_000
_START_UP_READINGS = 10


class Sample(NamedTuple):
    """One interval at one setting: its mean objective and its highest safety reading."""

    objective: float | None
    safety: float


class IntervalPolicy(Policy):
    """The monitoring phase (section 4.2): one sample and one decision for each interval."""

    def __init__(self, problem: Problem, *, interval: int = 10) -> None:
        super().__init__(problem)
        if not isinstance(interval, int) or interval < 1:
            raise InputError(f"interval is {interval!r}: give a number of readings, at least 1")
        self._interval = interval
        self._start_up_left = _START_UP_READINGS
        self._objectives: list[float] = []
        self._safeties: list[float] = []
        self._tried = np.zeros(len(problem.space), dtype=bool)
        self.current = problem.start
        self.samples: dict[int, Sample] = {}

    def observe(self, index: int, objective: float | None, safety: float) -> None:
        if index != self.current:
            self.current, self._objectives, self._safeties = index, [], []
        if self._start_up_left and safety < self.problem.cap:
            self._start_up_left -= 1
            return
        self._safeties.append(safety)
        if objective is not None:
            self._objectives.append(objective)

    def choose(self) -> int:
        if self._safeties:
            violated = self.heeds_cap and max(self._safeties) >= self.problem.cap
            if violated or len(self._safeties) >= self._interval:
                self._take_sample()
                self.current = self.decide()
        elif self.heeds_cap and self._cap_fell_below_sample():
            self.current = self.decide()
        return self.current

    @abstractmethod
    def decide(self) -> int:
        """The setting for the next interval, from `samples`."""

    def _cap_fell_below_sample(self) -> bool:
        latest = next(reversed(self.samples.values()), None)
        return latest is not None and self.problem.cap <= latest.safety < self._cap_at_sample

    def _take_sample(self) -> None:
        objective = fmean(self._objectives) if self._objectives else None
        self.samples.pop(self.current, None)
        self.samples[self.current] = Sample(objective, max(self._safeties))
        if len(self.samples) > _MAX_SAMPLES:
            del self.samples[next(iter(self.samples))]
        self._tried[self.current] = True
        self._cap_at_sample = self.problem.cap
        self._objectives, self._safeties = [], []

    def untried(self) -> Indices:
        """The settings with no sample yet, or a random part of very many."""
        untried = np.flatnonzero(~self._tried)
        if len(untried) <= _MAX_CANDIDATES:
            return untried
        return self.problem.rng.choice(untried, _MAX_CANDIDATES, replace=False)

    def sampled(self) -> Indices:
        """The settings in `samples`, oldest first."""
        return np.array(list(self.samples), dtype=np.intp)

    def safety_data(self) -> tuple[Floats, Floats]:
        """Points and values to fit the safety model on."""
        values = [sample.safety for sample in self.samples.values()]
        return self.problem.space.scaled(self.sampled()), np.array(values)

    def objective_data(self) -> tuple[Floats, Floats]:
        """Points and values to fit the objective model on. A missing value counts as the worst."""
        values = [sample.objective for sample in self.samples.values()]
        worst = min((value for value in values if value is not None), default=0.0)
        filled = [worst if value is None else value for value in values]
        return self.problem.space.scaled(self.sampled()), np.array(filled)


class Scope(IntervalPolicy):
    """Algorithm 1: the best predicted setting among untried, nearby ones predicted to be safe."""

    def __init__(
        self, problem: Problem, *, gamma: float = 1.0, interval: int = 10, model: str = "gp"
    ) -> None:
        super().__init__(problem, interval=interval)
        if not gamma >= 0:
            raise InputError(f"gamma is {gamma!r}: give a distance of 0 or more")
        self._gamma = gamma
        self._fit = regressor(model, problem.rng)
        self._safe_set: Indices | None = None

    def decide(self) -> int:
        scaled = self.problem.space.scaled
        predict_safety = self._fit(*self.safety_data())
        candidates = self._near_latest_safe(self.untried())
        if not len(candidates):
            sampled = self.sampled()
            safeties = predict_safety(scaled(sampled))
            self.expects_safety = bool(safeties.min() < self.problem.cap)
            return int(sampled[np.argmin(safeties)])
        safeties = predict_safety(scaled(candidates))
        self._safe_set = safe = candidates[safeties < self.problem.cap]  # equation 4.2
        self.expects_safety = bool(len(safe))
        if not len(safe):
            return int(candidates[np.argmin(safeties)])
        return int(safe[np.argmax(self._fit(*self.objective_data())(scaled(safe)))])

    def safe_set(self) -> Indices | None:
        return self._safe_set

    def _near_latest_safe(self, settings: Indices) -> Indices:
        """The locality preserving operator, equation 4.1."""
        space, cap = self.problem.space, self.problem.cap
        safe = (index for index, sample in reversed(self.samples.items()) if sample.safety < cap)
        centre = space.scaled(np.array([next(safe, space.floor)]))
        distances = np.linalg.norm(space.scaled(settings) - centre, axis=1)
        # The slack keeps a two-valued knob, exactly 1 away, inside γ = 1 despite rounding.
        return np.compress(distances <= self._gamma + 1e-9, settings)


class ScopeWithoutLocality(Scope):
    """SCOPE-NO: SCOPE with every untried setting as a candidate."""

    def __init__(self, problem: Problem, *, interval: int = 10, model: str = "gp") -> None:
        super().__init__(problem, gamma=math.inf, interval=interval, model=model)


class StageOpt(IntervalPolicy):
    """StageOPT (Sui and others, 2018): grow the safe set, then freeze it and optimise inside."""

    _EXPANSION_SAMPLES = 5
    _EQUAL_SIZES_TO_STOP = 3

    def __init__(self, problem: Problem, *, interval: int = 10) -> None:
        super().__init__(problem, interval=interval)
        self._safe_set: Indices | None = None
        self._sizes: list[int] = []
        self._cap_of_safe_set = problem.cap

    def decide(self) -> int:
        scaled = self.problem.space.scaled
        if self._cap_of_safe_set != self.problem.cap:
            self._cap_of_safe_set, self._sizes = self.problem.cap, []
        if self._safe_set is None or self._is_expanding():
            candidates = np.union1d(self.untried(), self.sampled())
            safety = GaussianProcess(*self.safety_data())
            deviations = safety.deviation(scaled(candidates))
            bounds = safety.mean(scaled(candidates)) + deviations
            safe = bounds < self.problem.cap
            self._safe_set = candidates[safe]
            self._sizes.append(len(self._safe_set))
            self.expects_safety = bool(safe.any())
            if not safe.any():
                self._sizes = []
                return int(candidates[np.argmin(bounds)])
            if self._is_expanding():
                return int(self._safe_set[np.argmax(deviations[safe])])
        objective, points = GaussianProcess(*self.objective_data()), scaled(self._safe_set)
        return int(self._safe_set[np.argmax(objective.mean(points) + objective.deviation(points))])

    def safe_set(self) -> Indices | None:
        return self._safe_set

    def _is_expanding(self) -> bool:
        latest = self._sizes[-self._EQUAL_SIZES_TO_STOP :]
        has_held = len(latest) == self._EQUAL_SIZES_TO_STOP and len(set(latest)) == 1
        return len(self._sizes) <= self._EXPANSION_SAMPLES and not has_held


class BayesianOptimisation(IntervalPolicy):
    """The untried setting with the highest expected improvement, whatever its safety."""

    heeds_cap = False

    def decide(self) -> int:
        points, values = self.objective_data()
        candidates = self.untried()
        if not len(candidates):
            return int(self.sampled()[np.argmax(values)])
        objective, query = GaussianProcess(points, values), self.problem.space.scaled(candidates)
        gain, deviation = objective.mean(query) - values.max(), objective.deviation(query)
        z = gain / deviation
        below = np.vectorize(math.erfc)(-z / math.sqrt(2)) / 2
        improvement = gain * below + deviation * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        # Far below the best value every improvement rounds to zero, and z still ranks them.
        return int(candidates[np.lexsort((z, improvement))[-1]])
