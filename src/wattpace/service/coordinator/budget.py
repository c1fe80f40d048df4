"""The privacy budget over a window of time and over the rack's life, and the noise itself."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from wattpace.rack.priced import privacy
from wattpace.service.coordinator.config import RackConfig
from wattpace.service.coordinator.ledger import Ledger

_ROUNDING = 1 + 1e-9
_USUAL_TOLERANCE = 0.005
_YEAR_MS = 365 * 86_400_000


@dataclass(frozen=True)
class Promise:
    """The epochs that end within any `window_ms` are (ε, δ)-private together."""

    epsilon: float
    delta: float
    window_ms: int

    @classmethod
    def of(cls, config: RackConfig) -> "Promise":
        """What this configuration promises."""
        return cls(config.epsilon, config.delta, round(config.window * 1000))

    def noise_scale(self, epoch_ms: int, sensitivity: int) -> float:
        """The least noise that lets every epoch publish."""
        releases = math.ceil(self.window_ms / epoch_ms)
        return privacy.noise_scale(self.epsilon, self.delta, releases, sensitivity)


@dataclass
class Budget:
    """Follows from public figures alone, so a refusal to publish gives nothing away."""

    spent: list[tuple[int, float, int]] = field(default_factory=list)
    """How many counts have ever been published, by noise scale and sensitivity."""
    promised: list[tuple[Promise, int]] = field(default_factory=list)
    """A promise binds, whatever is configured later, until its last count leaves its window."""

    def plan(
        self, ledger: Ledger, config: RackConfig, sensitivity: int, ends_ms: int
    ) -> float | None:
        """The noise scale for an epoch that ends then, or None if it may publish nothing."""
        promises = self._binding(config, ends_ms)
        scale = max(promise.noise_scale(config.epoch_ms, sensitivity) for promise in promises)
        return scale if self.allows(ledger, config, scale, sensitivity, ends_ms) else None

    def allows(
        self, ledger: Ledger, config: RackConfig, scale: float, sensitivity: int, ends_ms: int
    ) -> bool:
        """Whether one more count keeps every promise."""
        one_more = (1, scale, sensitivity)
        lifetime = privacy.privacy_loss([*self.spent, one_more], config.delta)
        return lifetime <= (config.lifetime_epsilon or math.inf) * _ROUNDING and all(
            privacy.privacy_loss(
                [*ledger.releases_after(ends_ms - promise.window_ms), one_more], promise.delta
            )
            <= promise.epsilon * _ROUNDING
            for promise in self._binding(config, ends_ms)
        )

    def spend(self, config: RackConfig, scale: float, sensitivity: int, ends_ms: int) -> None:
        """Count one release."""
        counts = {(noise, moved): count for count, noise, moved in self.spent}
        counts[scale, sensitivity] = counts.get((scale, sensitivity), 0) + 1
        self.spent = [(count, *kind) for kind, count in counts.items()]
        promise = Promise.of(config)
        until_ms = dict(self.promised) | {promise: ends_ms + promise.window_ms}
        self.promised = [(kept, until) for kept, until in until_ms.items() if until > ends_ms]

    def report(self, ledger: Ledger, config: RackConfig, now_ms: int) -> dict[str, Any]:
        """What tenants are shown."""
        recent = ledger.releases_after(now_ms - Promise.of(config).window_ms)
        return {
            "epsilon": config.epsilon,
            "delta": config.delta,
            "window_s": config.window,
            "window_spent": privacy.privacy_loss(recent, config.delta),
            "lifetime_epsilon": config.lifetime_epsilon,
            "total_spent": privacy.privacy_loss(self.spent, config.delta),
            "releases": sum(count for count, *_ in self.spent),
        }

    def _binding(self, config: RackConfig, at_ms: int) -> set[Promise]:
        return {Promise.of(config), *(kept for kept, until in self.promised if until > at_ms)}


def quote(
    config: RackConfig, servers: int, n_min: int, n_max: int, servers_per_tenant: int
) -> dict[str, Any]:
    """What this budget would cost such a rack. A price also needs a tolerance above 0."""
    moved = privacy.sensitivity(config.rounds_per_epoch, servers_per_tenant)
    scale = Promise.of(config).noise_scale(config.epoch_ms, moved)
    terms = config.replace(tolerance=_USUAL_TOLERANCE).terms(servers, n_min, n_max, scale)
    yearly = (_YEAR_MS // config.epoch_ms, scale, moved)
    return {
        "epsilon": config.epsilon,
        "noise_scale": scale,
        "sigma": terms.sigma,
        "price_can_steer": terms.suit_a_price,
        "epsilon_in_a_year": privacy.privacy_loss([yearly], config.delta),
    }


def add_noise(count: int, scale: float) -> int:
    """The count plus discrete Gaussian noise, sampled exactly from the system's randomness."""
    return int(noise_maker(scale)(count))


@lru_cache(maxsize=1)
def noise_maker(scale: float) -> Any:
    """OpenDP's measurement. Its prelude is avoided, which imports scikit-learn."""
    from opendp.domains import atom_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import absolute_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    return make_gaussian(atom_domain(T="i64"), absolute_distance(T="i64"), scale=scale)
