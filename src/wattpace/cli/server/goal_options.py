"""The options of `run` and `daemon` that set a goal, or read the cap from a source."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclopts import Parameter

from wattpace.errors import InputError
from wattpace.units import parse_seconds

if TYPE_CHECKING:
    from wattpace.governor.cap import CapFeed
    from wattpace.governor.goal import Goal
    from wattpace.sources.figures import Quantity

_PERCENT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*")
_MOST_SLOWDOWN_PCT = 100
_CAP_PERIOD_S = 1.0


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class GoalFlags:
    """What is sought beside a cap, or in its place.

    Args:
        slowdown: Use the least energy for at most this much more time, such as 5%.
        latency: Use the least power that keeps --latency-from under this, such as 50ms.
        latency_from: The service's recent latency: file:PATH, command:PROGRAM or an HTTP URL.
        cap_from: Read the cap from such a source. --cap is then held while it is silent.
    """

    slowdown: str | None = None
    latency: str | None = None
    latency_from: str | None = None
    cap_from: str | None = None

    @contextmanager
    def opened(
        self, interval_s: float, *, has_cap: bool
    ) -> Iterator[tuple["Goal | None", "CapFeed | None"]]:
        """The goal and the cap's feed, whose sources are read until the block ends."""
        from wattpace.governor.goal import UnderLatency, WithinSlowdown

        self._check(has_cap)
        goal: Goal | None = None
        feed = None
        with ExitStack() as stack:
            if self.slowdown is not None:
                goal = WithinSlowdown(_parse_slowdown(self.slowdown))
            if self.latency is not None and self.latency_from is not None:
                from wattpace.sources import SECONDS

                target_s = parse_seconds(self.latency, "--latency")
                words = "--latency-from", "the service runs at full speed"
                read_s = _reader(self.latency_from, SECONDS, interval_s / 4, *words, stack)
                goal = UnderLatency(target_s, read_s)
            if self.cap_from is not None:
                from wattpace.sources import WATTS

                words = "--cap-from", "the stated cap is held"
                feed = _reader(self.cap_from, WATTS, _CAP_PERIOD_S, *words, stack)
            yield goal, feed

    def _check(self, has_cap: bool) -> None:
        if (self.latency is None) != (self.latency_from is None):
            raise InputError(
                "a latency needs both its target and its source, as in "
                "--latency 50ms --latency-from file:/run/app/p99"
            )
        if self.slowdown is not None and self.latency is not None:
            raise InputError("--slowdown and --latency turn the same knob: give only one")
        if self.cap_from is not None and not has_cap:
            raise InputError("--cap-from needs a --cap, to hold while the source is silent")


def _parse_slowdown(text: str) -> float:
    match = _PERCENT.fullmatch(text)
    if not match or not 0 < float(match[1]) <= _MOST_SLOWDOWN_PCT:
        raise InputError(
            f"--slowdown is {text!r}: give a percentage such as 5%, above 0% and up to 100%"
        )
    return float(match[1]) / 100


def _reader(
    text: str, quantity: "Quantity", period_s: float, option: str, meanwhile: str, stack: ExitStack
) -> Callable[[], float | None]:
    from wattpace.machine.feed import Feed
    from wattpace.notes import say
    from wattpace.sources import open_source

    feed = stack.enter_context(closing(Feed(open_source(text, option, quantity), period_s)))
    was_silent = False

    def read() -> float | None:
        nonlocal was_silent
        figure = feed.latest()
        if was_silent != (was_silent := figure is None):
            silence = f"gives no figure, so {meanwhile}: {feed.problem}"
            say(f"{option} {silence if was_silent else 'now gives a figure'}")
        return figure and figure.value

    return read


NO_GOAL = GoalFlags()
