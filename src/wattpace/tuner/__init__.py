"""Safe online optimisation over any discrete knobs. No I/O, no hardware."""

from wattpace.tuner.policy import Policy, Problem
from wattpace.tuner.space import Setting, Space
from wattpace.tuner.status import Status
from wattpace.tuner.tuner import DEFAULT_POLICY, POLICIES, Tuner

__all__ = ["DEFAULT_POLICY", "POLICIES", "Policy", "Problem", "Setting", "Space", "Status", "Tuner"]
