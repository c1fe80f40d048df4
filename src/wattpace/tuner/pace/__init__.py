"""The default policy. docs/pace.md explains the method in plain words."""

from wattpace.tuner.pace.policy import Pace

__all__ = ["Pace"]
