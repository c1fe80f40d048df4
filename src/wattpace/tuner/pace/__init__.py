"""The default policy. docs/pace.md explains the method in plain words."""

from wattpace.tuner.pace.policy import Pace
from wattpace.tuner.pace.throttled import ThrottledPace

__all__ = ["Pace", "ThrottledPace"]
