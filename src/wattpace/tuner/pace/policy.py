"""The decision: the most speed, less a price on each setting's chance of breaking the cap."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from wattpace.errors import InputError
from wattpace.tuner.pace.cliffs import Cliffs
from wattpace.tuner.pace.features import Belief, Features
from wattpace.tuner.pace.peaks import Peaks
from wattpace.tuner.pace.phases import ChangeDetector, Phase
from wattpace.tuner.pace.pool import (
    MAX_WHOLE_SPACE,
    Forecast,
    Pool,
    Singles,
    chance_above,
    sample_around,
)
from wattpace.tuner.pace.priors import Priors, priors
from wattpace.tuner.pace.recall import Opening, Recall, remember
from wattpace.tuner.pace.scale import ObjectiveScale
from wattpace.tuner.pace.slots import Slots
from wattpace.tuner.pace.tracker import QUIRK_DEVIATION, QUIRKS, Tracker
from wattpace.tuner.pace.unseen import UnseenPhase
from wattpace.tuner.policy import Policy, Problem
from wattpace.tuner.space import Floats, Indices, Space

# Speeds, prices and margins are in logs, so 0.01 is 1%.
_VIOLATION_PRICE = 7.0
_PRICE_SHARE_FOR_KNOWN_JOB = 0.1
_PRICE_SHARE_AFTER_WRONG_MEMORY = 1.5  # such a job varies from run to run
_MAX_CHANCE, _ADDED_CHANCE_OF_PROBES = 0.2, 0.5
_DOUBT_OF_START = 0.1
_PRICE_OF_A_CLIFF = 1000.0  # finite, so that something is chosen even if all is beyond one
_STICKINESS = 0.015
_SURELY_SAFE, _SURELY_SLOWER = 0.1, 0.05
_METER_LAGS = ((0, 0.0), (1, 0.0), (2, 0.0), (3, 0.0), (0, 0.5), (0, 0.8))

# The deviation of how far the next reading may top the peak seen.
_MARGIN_OF_ONE_READING, _LASTING_MARGIN = 1.2, 0.45  # of the readings' jitter
_MARGIN_AFTER_WAKING = 0.3
_MARGIN_FOR_KNOWN_JOB = 0.02
_MARGIN_PER_LEAP = 0.6  # of the predicted rise: SCOPE's locality, since far guesses run low

# Shares of the prior that return when a phase ends, or that are added to a memory.
_NEW_PHASE_SAFETY, _NEW_PHASE_OBJECTIVE = 0.3, 0.7
_REMEMBERED_SAFETY, _REMEMBERED_OBJECTIVE = 0.03, 0.2
_WEIGHT_OF_UNCONFIRMED_PEAK = 0.1


@lru_cache(maxsize=1)
def _groundwork(space: Space) -> tuple[Features, Priors, Pool | None]:
    """What depends on the knobs alone, which a replay's many runs share."""
    features = Features(space)
    if len(space) > MAX_WHOLE_SPACE:
        return features, priors(features), None
    everything = np.arange(len(space))
    return features, priors(features), Pool(everything, features.of(everything))


class Pace(Policy):
    """Decides at every reading. `risk` divides the price of a violation: higher is faster."""

    def __init__(self, problem: Problem, *, risk: float = 1.0) -> None:
        super().__init__(problem)
        if not 0 < risk < math.inf:
            raise InputError(f"risk is {risk!r}: give a number above 0, where 1 is the default")
        self._price = _VIOLATION_PRICE / risk
        self._features, self._priors, self._whole_space = _groundwork(problem.space)
        self._safety = Tracker(self._priors.safety, _METER_LAGS)
        self._objective = Tracker(self._priors.objective)
        self._peaks = Peaks(self._safety)
        self._slots = Slots(self._features, self._free_slot)
        start = self._features.of_one(problem.start)
        self._unseen = UnseenPhase(self._priors, start, math.log(problem.cap))
        self._phase, self._cliffs = Phase(), Cliffs(problem.space)
        self._safety_change, self._objective_change = ChangeDetector(), ChangeDetector()
        self._scale, self._opening = ObjectiveScale(), Opening()
        self._recall = Recall(problem.memory, self._features.size) if problem.memory else None
        if self._recall:
            remembered = self._recall.objective
            self._objective.restart(
                remembered.widened(self._priors.objective, _REMEMBERED_OBJECTIVE)
            )
        self._current = problem.start
        self._readings_awake = 0
        self._rise = 0.0
        self._first_cap = self._highest_cap = problem.cap
        self._pool = self._whole_space or self._sample_pool()

    def observe(self, index: int, objective: float | None, safety: float) -> None:
        broke_cap = safety >= self.problem.cap
        self._cliffs.observe(index, safety, broke_cap and self._is_step_up(index))
        # A violation just after a move may be the move's doing, not a returning phase's.
        job_broke_cap = broke_cap and index == self._current
        self._current = index
        row = self._slots.use(index)
        features = row[QUIRKS:]
        # A reading of zero has no log, and one far below the cap needs no precision.
        log_safety = math.log(max(safety, self.problem.cap / 1000))
        log_objective = self._scale.convert(objective)
        if log_objective is not None:
            self._opening.add(features, log_objective, log_safety)
        if self._recall:
            self._judge_memory(self._recall, features, log_safety)
        if self._unseen.observe(features, log_safety) and not self._job_is_known:
            self._relearn_safety()

        self._readings_awake += 1
        self._safety.update(row, log_safety)
        rise = self._peaks.add(log_safety, job_broke_cap)
        self._rise = max(self._rise / 2, min(rise, _MARGIN_AFTER_WAKING))
        changed = self._safety_change.has_changed(row, log_safety, self._safety.belief().mean)
        if log_objective is not None:
            self._objective.update(row, log_objective)
            state = self._objective.belief().mean
            changed |= self._objective_change.has_changed(row, log_objective, state)
        if self._phase.ends(changed):
            self._recall, self._cliffs = None, Cliffs(self.problem.space)
            for slot in range(QUIRKS):
                self._peaks.free_slot(slot)
            for tracker, prior, share in (
                (self._safety, self._priors.safety, _NEW_PHASE_SAFETY),
                (self._objective, self._priors.objective, _NEW_PHASE_OBJECTIVE),
            ):
                tracker.restart(tracker.slopes().blend(prior, share))

    def choose(self) -> int:
        if not self._readings_awake:
            return self._choose_before_any_reading()
        if self.problem.cap > self._highest_cap:
            self._highest_cap = self.problem.cap
            self._phase.reopen()
        if not self._whole_space:
            self._pool = self._sample_pool()
        at_peak, margin = self._peaks.belief(), self._margin()
        over_current = self._objective.belief().through(self._slots.use(self._current), 0)
        pool = self._shortlist(at_peak, over_current, margin)
        peak, leaps, chance = self._outlook(pool, at_peak, margin)
        self.expects_safety = bool(chance.min() <= _MAX_CHANCE)
        if not self.expects_safety:
            return self.problem.space.floor

        score = self._hoped_gain(self._slots.forecast(pool, over_current), peak, leaps)
        score -= self._cost(pool, peak, chance, margin)
        score[pool.indices.searchsorted(self._current)] += _STICKINESS
        may_try = chance <= _MAX_CHANCE + self._phase.daring * _ADDED_CHANCE_OF_PROBES
        score[self._cliffs.lie_beyond(pool.indices, self.problem.cap)] -= _PRICE_OF_A_CLIFF
        return int(pool.indices[np.where(may_try, score, -math.inf).argmax()])

    def _shortlist(self, at_peak: Belief, over_current: Belief, margin: float) -> Pool:
        """The settings worth a full forecast, which costs far more than a mean."""
        pool = self._pool
        excesses = pool.means(at_peak.mean[QUIRKS:]) - math.log(self.problem.cap)
        gains = pool.means(over_current.mean[QUIRKS:])
        # Staying put, or the best clearly safe retreat, beats whatever is far slower.
        retreat = np.where(excesses < -_SURELY_SAFE - 3 * margin, gains, -math.inf).max()
        least_gain = min(retreat, 0) - _SURELY_SLOWER * (1 + 2 * self._phase.optimism)
        chosen = (gains > least_gain) & (excesses < self._phase.daring)
        chosen[pool.indices.searchsorted(self._slots.settings)] = True
        chosen[pool.indices.searchsorted(self.problem.space.floor)] = True
        return pool.only(chosen.nonzero()[0])

    def _outlook(
        self, pool: Pool, at_peak: Belief, margin: float
    ) -> tuple[Forecast, Singles, Singles]:
        """Each setting's peak, its rise over the current one's, and its chance of a violation."""
        peak = self._slots.forecast(pool, at_peak)
        leaps = np.maximum(peak.means - peak.means[pool.indices.searchsorted(self._current)], 0)
        per_leap = 0.0 if self._job_is_known else _MARGIN_PER_LEAP
        added_variance = margin**2 + (per_leap * leaps) ** 2
        return peak, leaps, peak.chance_above(math.log(self.problem.cap), added_variance)

    def _hoped_gain(self, gain: Forecast, peak: Forecast, leaps: Singles) -> Singles:
        """Each setting's objective over the current one's, with a bonus for what it would teach."""
        # Every untried setting has a quirk, so exploring for those would never end.
        doubt = gain.variances - 2 * QUIRK_DEVIATION**2
        if self._phase.is_probing:
            # A step down can show that the knobs cost less than feared, and so clear the way up.
            doubt += np.where(leaps > 0, 0, peak.variances - QUIRK_DEVIATION**2)
        return np.asarray(gain.means + self._phase.optimism * np.sqrt(np.maximum(doubt, 0)))

    def _cost(self, pool: Pool, peak: Forecast, chance: Singles, margin: float) -> Singles:
        """The price of each setting's chance of breaking the cap."""
        # One try settles the doubt about a setting. Only the rest is paid for at every reading.
        hoped = peak.means - self._phase.daring * np.sqrt(peak.variances)
        lasting = chance_above((math.log(self.problem.cap) - hoped) / margin)
        paid = lasting + (chance - lasting) / self._phase.horizon + self._chance_unseen(pool)
        # The user's word on the start stands in for readings, until there are enough of those.
        if self._unseen.hazard and self.problem.cap >= self._first_cap:
            paid[pool.indices == self.problem.start] *= _DOUBT_OF_START
        price = self._price * (_PRICE_SHARE_FOR_KNOWN_JOB if self._job_is_known else 1)
        return np.asarray(price * paid)

    def safe_set(self) -> Indices | None:
        if not self._readings_awake:
            return None
        *_, chance = self._outlook(self._pool, self._peaks.belief(), self._margin())
        return self._pool.indices[chance <= _MAX_CHANCE]

    def memory(self) -> dict[str, Any]:
        if not self._readings_awake:
            return dict(self.problem.memory or {})
        return remember(
            self._safety.slopes(), self._peaks.anchor(), self._objective.slopes(), self._opening
        )

    @property
    def _job_is_known(self) -> bool:
        return self._recall is not None and self._recall.is_confirmed

    def _choose_before_any_reading(self) -> int:
        """The start is known to be safe only under the cap that it was given with."""
        problem = self.problem
        return problem.start if problem.cap >= self._first_cap else problem.space.floor

    def _is_step_up(self, index: int) -> bool:
        """Whether this reading, if the meter is prompt, is the first at a bolder setting."""
        before, after = self._features.of(np.array([self._current, index]))
        is_bolder = self._priors.safety.mean @ (after - before) > 0
        return bool(is_bolder and not self._safety.lag and index not in self._slots.settings)

    def _free_slot(self, slot: int) -> None:
        for holder in (self._peaks, self._safety, self._objective):
            holder.free_slot(slot)

    def _judge_memory(self, recall: Recall, features: Floats, log_safety: float) -> None:
        was_confirmed = recall.is_confirmed
        recall.check(self._opening, features, log_safety)
        if recall.is_refuted:
            self._recall = None
            self._price *= _PRICE_SHARE_AFTER_WRONG_MEMORY
            self._objective.restart(self._priors.objective)
            if was_confirmed:
                self._relearn_safety()
        elif recall.is_confirmed and not was_confirmed:
            self._safety.restart(recall.safety.widened(self._priors.safety, _REMEMBERED_SAFETY))
            self._peaks.add_remembered(*recall.peak)

    def _relearn_safety(self) -> None:
        """What the knobs did in a far lighter phase says little of what they do now."""
        self._safety.restart(self._priors.safety)
        self._readings_awake, self._rise = 0, 2 * _MARGIN_AFTER_WAKING

    def _sample_pool(self) -> Pool:
        problem = self.problem
        indices = sample_around(problem.space, self._current, self._slots.settings, problem.rng)
        return Pool(indices, self._features.of(indices))

    def _margin(self) -> float:
        if self._job_is_known:
            return _MARGIN_FOR_KNOWN_JOB
        return math.hypot(
            self._safety.jitter * _MARGIN_OF_ONE_READING / math.sqrt(self._readings_awake),
            self._safety.jitter * _LASTING_MARGIN,
            self._rise / 2,
        )

    def _chance_unseen(self, pool: Pool) -> Singles | float:
        """The chance of breaking the cap in a phase that this run has not reached."""
        if not self._unseen.hazard or self._job_is_known:
            return 0.0
        log_cap = math.log(self.problem.cap)
        chance = pool.forecast(self._unseen.belief()).chance_above(log_cap)
        if self._recall:
            remembered = pool.forecast(self._recall.at_peak).chance_above(
                log_cap, QUIRK_DEVIATION**2
            )
            chance += _WEIGHT_OF_UNCONFIRMED_PEAK * remembered
        return self._unseen.hazard * chance
