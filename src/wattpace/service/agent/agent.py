"""Follow the coordinator, and sprint only in a round that it has just announced as open."""

import hashlib
import math
import os
import random
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from wattpace.errors import InputError, WattpaceError
from wattpace.files.state import StateFolder
from wattpace.governor.cap import Caps
from wattpace.service.agent.config import AgentConfig
from wattpace.service.agent.decider import Decider, warm_up
from wattpace.service.agent.signals import Signal, open_signal
from wattpace.service.agent.switches import Switch, open_switch
from wattpace.service.announcements import STREAM_PATH, Announcement, Round, Seat
from wattpace.transport.client import Client, ServiceError

_ANNOUNCEMENT = TypeAdapter(Announcement)
_REFUSALS_FOR_GOOD = (401, 403, 404)
_CLOCKS_AGREE_FOR_S = 600.0
_SLOW_GREETING = 0.05  # of a round
_LONGEST_RETRY_S = 5.0


def run_agent(config: AgentConfig, state_dir: Path | None, notify: Callable[[str], None]) -> None:
    """Run until interrupted, or until the coordinator refuses the token."""
    with ExitStack() as stack:
        client = stack.enter_context(closing(config.client()))
        signal = open_signal(config)
        folder = stack.enter_context(closing(StateFolder.open(state_dir, "agents")))
        identity = f"{config.token_file.resolve()}\0{config.server}"
        name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
        if (lock := folder.lock(f"{name}.lock")) is None:
            raise InputError("another agent is running with this token file and server: stop it")
        stack.callback(os.close, lock)
        stored = folder.read(f"{name}.json") or {}
        try:
            decider = Decider(
                cooling_s=config.cooling,
                wait_cost=config.wait_cost,
                seed=secrets.randbits(62),
                learned=stored.get("learner"),
            )
        except InputError as error:
            raise InputError(f"{folder.path / name}.json: {error}") from None
        warm_up()
        switch = stack.enter_context(closing(open_switch(config)))

        def save(cap_w: float | None) -> None:
            folder.write(f"{name}.json", {"learner": decider.learned(), "nominal_cap_w": cap_w})

        agent = Agent(config, client, signal, decider, switch, save, notify)
        agent.run(stored.get("nominal_cap_w"))


class Agent:
    """Times here are on the monotonic clock, which the governor shares."""

    def __init__(
        self,
        config: AgentConfig,
        client: Client,
        signal: Signal,
        decider: Decider,
        switch: Switch,
        save: Callable[[float | None], None],
        notify: Callable[[str], None],
    ) -> None:
        self._config, self._client, self._signal = config, client, signal
        self._decider, self._switch, self._store, self._notify = decider, switch, save, notify
        self._seat: Seat | None = None
        self._caps: Caps | None = None
        self._decided: Round | None = None
        self._saved_epoch: int | None = None
        self._round_s = 0.0
        self._said: dict[str, str | None] = {}

    def run(self, last_cap_w: float | None = None) -> None:
        """Keep following, whatever becomes of the coordinator."""
        try:
            # After a power cut, servers may well be back before the coordinator is.
            self._caps = Caps(last_cap_w) if last_cap_w else None
            self._hold()
            while True:
                try:
                    self._follow()
                except ServiceError as error:
                    if error.status in _REFUSALS_FOR_GOOD:
                        raise
                    self._hold()
                    self._say("coordinator", f"staying at nominal power: {error}")
                    time.sleep(random.uniform(0.5, 1) * min(self._round_s or 1, _LONGEST_RETRY_S))
        finally:
            self._hold()
            self._save()

    def _follow(self) -> None:
        """Returns when it is time to connect afresh, which sets our clock by the coordinator's."""
        query = {} if self._config.server is None else {"server": self._config.server}
        asked_s, offset_s, renew_s = time.monotonic(), -math.inf, 0.0
        lines = self._client.follow(STREAM_PATH, silence_s=self._round_s + 5, **query)
        with closing(lines):
            for announcement in map(_parsed, lines):
                round = announcement.round
                if round.length_s != self._round_s:
                    self._round_s = round.length_s
                    self._hold()
                    return
                if announcement.clock_s is not None:
                    # It read its clock after we asked, so a delay only makes our rounds end early.
                    offset_s = asked_s - announcement.clock_s
                    slow = time.monotonic() - asked_s > _SLOW_GREETING * round.length_s
                    lasts_s = 4 * round.length_s if slow else _CLOCKS_AGREE_FOR_S
                    renew_s = time.monotonic() + random.uniform(0.5, 1) * lasts_s
                self._heed(announcement, round.ends_s + offset_s)
                if time.monotonic() > renew_s and not self._is_sprinting():
                    return
        raise ServiceError("the coordinator ended the connection")

    def _heed(self, announcement: Announcement, ends_s: float) -> None:
        round, seat = announcement.round, announcement.seat or self._seat
        if seat is None:
            raise ServiceError("the coordinator named no seat")
        if announcement.seat:
            self._take_seat(seat)
        ends_s = min(ends_s, time.monotonic() + round.length_s)
        if round.state == "recovery":
            self._decider.note_recovery(round)
        if round.state != "open" or seat.number is None or ends_s <= time.monotonic():
            self._hold()
        elif round != self._decided:
            self._decided = round
            # The governor is told in every round, in case it has been restarted.
            can_switch = self._hold()
            if self._wants_sprint(round, seat, announcement.balance, ends_s, can_switch):
                self._hold(ends_s)
        if self._saved_epoch != seat.bulletin.epoch:
            self._saved_epoch = seat.bulletin.epoch
            self._save()

    def _save(self) -> None:
        try:
            self._store(self._caps.standing_w if self._caps else None)
        except InputError as error:
            self._say("state", str(error))

    def _take_seat(self, seat: Seat) -> None:
        self._seat, overhead_w = seat, self._config.overhead
        if overhead_w >= seat.nominal_w:
            raise InputError(f"overhead is {overhead_w:g}W: give less than {seat.nominal_w:g}W")
        if seat.number is None:
            # Until then it may still be metered against an earlier nominal power.
            earlier_w = self._caps.standing_w if self._caps else math.inf
            self._caps = Caps(min(seat.nominal_w - overhead_w, earlier_w))
            self._say("coordinator", "this server joins with the next epoch")
            return
        until_s = self._caps.sprint_until_s if self._caps else 0.0
        self._caps = Caps(seat.nominal_w - overhead_w, seat.sprint_w - overhead_w, until_s)
        caps = f"{self._caps.standing_w:g} W, or {self._caps.sprint_w:g} W in a sprint"
        self._say("coordinator", f"this server has a seat, with a cap of {caps}")

    def _wants_sprint(
        self, round: Round, seat: Seat, balance: float, ends_s: float, can_switch: bool
    ) -> bool:
        try:
            signal = self._signal(round.length_s / 4)
            signal = min(signal, self._config.longest_queue or math.inf)
            # Half a sprint would be billed as a whole one.
            in_time = ends_s - time.monotonic() >= round.length_s / 2
            able = can_switch and in_time
            wants = self._decider.decide(round, seat, signal, balance=balance, able=able)
        except Exception as error:  # the tenant's own code may raise anything
            self._say(
                "signal", f"not sprinting, as there is no signal: {str(error) or repr(error)}"
            )
            return False
        self._say("signal", None)
        return wants

    def _hold(self, sprint_until_s: float = 0.0) -> bool:
        """Go to nominal power, now or after a sprint. Returns whether the server was told."""
        if self._caps is None:
            return False
        self._caps = replace(self._caps, sprint_until_s=sprint_until_s)
        try:
            self._switch.set(self._caps)
        except WattpaceError as error:
            self._say("switch", str(error))
            return False
        self._say("switch", None)
        return True

    def _is_sprinting(self) -> bool:
        return self._caps is not None and time.monotonic() < self._caps.sprint_until_s

    def _say(self, topic: str, news: str | None) -> None:
        """Tell the user once, until the news on that topic changes. None is "all is well"."""
        if news != self._said.get(topic):
            self._said[topic] = news
            self._notify(news or f"the {topic} works again")


def _parsed(line: object) -> Announcement:
    try:
        return _ANNOUNCEMENT.validate_python(line)
    except ValidationError as error:
        raise ServiceError(f"the coordinator's message is not understood: {error.title}") from None
