"""A modelled server for the law alone: a job, other draw, and meters with real ones' faults."""

import random
from dataclasses import dataclass, field

import numpy as np

from wattpace.control.throttle import TICK_S, Glance, Throttle, most_w_per_cpu


@dataclass
class Plant:
    seed: int
    width: float = 2.0
    light_s: float = 0.0
    burst_share: float = 0.0
    noise: float = 0.0
    jitter_s: float = 0.0
    refresh_s: float = 0.0
    delay_s: float = 0.0
    span_s: float = 0.0
    has_counter: bool = True
    count_every: int = 1
    curvature: float = 1.0
    slip: float = 1.0
    is_stuck: bool = False
    window_s: float = 1.0
    watts: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = rng = random.Random(self.seed)
        self.idle_w, self.span_w = rng.uniform(20, 80), rng.uniform(80, 240)
        self.cap_w = self.idle_w + rng.uniform(0.3, 0.7) * self.span_w
        self.burst_w = min(self.burst_share * self.cap_w, 0.6 * (self.cap_w - self.idle_w))
        self.phase_s, self.period_s = rng.uniform(0, 30), rng.uniform(5, 9)
        self.used = self.budget = self._late_j = self._uncounted_j = 0.0
        self._figure_w, self._refreshes = self.idle_w, self._refreshes_by(0)
        first = Glance(0.25, 0.0, self._part(self.idle_w), self.idle_w if self.refresh_s else None)
        self.throttle = Throttle(first, most_w_per_cpu(self.width), window_s=self.window_s)

    def job_w(self, load):
        return self.span_w * (load / self.width) ** self.curvature

    def demand(self, now_s):
        return 0.02 if now_s % (self.light_s + 6) < self.light_s else self.width

    def run(self, seconds, *, blind=False):
        for _ in range(round(seconds / TICK_S)):
            now_s = len(self.watts) * TICK_S
            allowance = max(self.throttle.allowance(self.cap_w), 0.025) * self.rng.gauss(
                self.slip, 0.02
            )
            load = min(allowance, demand := self.demand(now_s))
            ends_s = now_s + np.arange(0.01, TICK_S, 0.02)
            other_w = self.burst_w * np.mean((ends_s + self.phase_s) % self.period_s < 1.7)
            self.watts.append(self.idle_w + other_w + self.job_w(load))
            if demand == self.width:
                self.used += self.job_w(load)
                self.budget += self.cap_w - self.idle_w - other_w
            readings = (None, None) if blind else (self._counted_w(), self._metered_w(now_s))
            self.throttle.observe(Glance(TICK_S, load, *readings, is_blind=blind))
        return self

    def worst(self, seconds, after_s=0.0):
        ticks, watts = round(seconds / TICK_S), self.watts[round(after_s / TICK_S) :]
        return np.convolve(watts, np.ones(ticks) / ticks, "valid").max() / self.cap_w

    def share_used(self, seconds):
        self.used = self.budget = 0.0
        self.run(seconds)
        return self.used / self.budget

    def _part(self, watts):
        """Beside a wall meter, the counter sees only the packages."""
        if not self.has_counter:
            return None
        return (watts - 0.7 * self.idle_w) / 1.25 if self.refresh_s else watts

    def _counted_w(self):
        if (watts := self._part(self.watts[-1])) is None:
            return None
        noise = 0.0 if self.refresh_s else self.noise
        self._uncounted_j += watts * TICK_S * self.rng.gauss(1, noise)
        if len(self.watts) % self.count_every:
            return None
        late_j = watts * self.rng.uniform(0, self.jitter_s)
        joules, self._uncounted_j = self._uncounted_j + self._late_j - late_j, 0.0
        self._late_j = late_j
        return joules / (TICK_S * self.count_every)

    def _refreshes_by(self, now_s):
        return self.refresh_s and (now_s + self.phase_s) // self.refresh_s

    def _metered_w(self, now_s):
        if not self.refresh_s:
            return None
        if self._refreshes_by(now_s) != self._refreshes and not self.is_stuck:
            self._refreshes = self._refreshes_by(now_s)
            end = len(self.watts) - round(self.delay_s / TICK_S)
            ticks = range(end - max(round(self.span_s / TICK_S), 1), end)
            mean_w = np.mean([self.watts[tick] if tick >= 0 else self.idle_w for tick in ticks])
            self._figure_w = round(float(mean_w) * self.rng.gauss(1, self.noise))
        return self._figure_w
