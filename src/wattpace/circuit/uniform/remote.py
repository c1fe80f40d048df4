"""One node as its governor sees it."""

import time
from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wattpace.circuit.layout import Address
from wattpace.circuit.messages import BUSY
from wattpace.circuit.tls import trust_in
from wattpace.circuit.uniform.messages import Join, Offer, Order, Receipt, Report, Session
from wattpace.transport.client import Client, ServiceError

_Answer = TypeVar("_Answer", bound=BaseModel)
_TIMEOUT_S = 2.0
_JOIN_TIMEOUT_S = 20.0  # a node waits for its meter's first reading


class RemoteNode:
    """Used by one thread at a time. Whatever fails leaves it silent, with a `problem`."""

    def __init__(self, name: str, address: Address, join: Join) -> None:
        self.name, url, token, ca_file = name, address.url, address.token, address.ca_file
        self._client, self._patient = (
            Client(url, token, ca_file=ca_file, timeout_s=timeout_s, also_trust=trust_in(token))
            for timeout_s in (_TIMEOUT_S, _JOIN_TIMEOUT_S)
        )
        self.url, self._join, self.session = self._client.url, join, join.session
        self.offer: Offer
        self.problem: str | None = "it has not joined"
        self.report: Report | None = None
        self.is_fresh = False
        """Whether a new reading at the present setting has come since one was last used."""
        self.has_backstop = False
        self._order: Order | None = None
        self._highest_w = 0.0
        self._shown: dict[tuple[float, ...], dict[str, float]] = {}

    @property
    def watts(self) -> float | None:
        """The latest reading, if the node is answering and has one."""
        return self.report.watts if self.report else None

    @property
    def worst_case_w(self) -> float:
        """What it declared, unless it has been seen to draw more."""
        return max(self.offer.worst_case_w, self._highest_w)

    @property
    def awaits_order(self) -> bool:
        """Whether it has just joined, or has gone to its safe setting by itself."""
        return self._order is None

    def join(self, patience_s: float = 0.0) -> None:
        """Take the node, waiting so long for a dead governor's turn to end. Raises if it cannot."""
        deadline_s = time.monotonic() + patience_s
        while True:
            try:
                self.offer = self._call("join", self._join, Offer, self._patient)
                break
            except ServiceError as error:
                if error.status != BUSY or time.monotonic() > deadline_s:
                    raise
                time.sleep(0.25)
        self._order = self.problem = None

    def ask(self, route: str, message: Session, answer: type[_Answer]) -> _Answer | None:
        """The node's answer, or None once it is silent."""
        try:
            return self._call(route, message, answer, self._client)
        except ServiceError as error:
            self.problem, self.report = str(error), None
            return None

    def measure(self) -> None:
        """End an interval."""
        report = self.ask("report", Session(session=self.session), Report)
        if report and self._order:  # a node that has just joined is not yet at the setting
            self.report = report
            self.is_fresh |= report.is_new
            self._highest_w = max(self._highest_w, report.watts or 0.0)
            if report.is_new and report.shown:
                key = tuple(self._order.setting.values())
                earlier = self._shown.get(key, report.shown)
                self._shown[key] = {k: max(v, earlier[k]) for k, v in report.shown.items()}
            self._order = None if report.needs_order else self._order

    def send(self, order: Order) -> None:
        """Give the order, unless it stands already."""
        if order != self._order and (receipt := self.ask("order", order, Receipt)):
            self.is_fresh &= self._order is not None and self._order.setting == order.setting
            self._order, self.has_backstop = order, receipt.backstop

    def nearest(self, setting: Mapping[str, float]) -> dict[str, float]:
        """The setting in this node's own knobs and values."""
        return {
            name: at_most(values, setting.get(name, 0.0))
            for name, values in self.offer.knobs.items()
        }

    def unproven(self, setting: Mapping[str, float]) -> dict[str, float]:
        """The knobs that must be lower for it to be safe at full load, and their values."""
        own = self.nearest(setting)
        floor = {name: values[0] for name, values in self.offer.knobs.items()}
        shown = self._shown.get(tuple(own.values()), floor)
        return {name: shown[name] for name in own if shown[name] < own[name]}

    def close(self) -> None:
        """Have the node restore itself. A silent one does so in its own time."""
        if self.problem is None:
            self.ask("leave", Session(session=self.session), Receipt)
        self._client.close()
        self._patient.close()

    def _call(self, route: str, message: Session, answer: type[_Answer], client: Client) -> _Answer:
        try:
            return answer.model_validate(client.post(f"/v1/node/{route}", message.model_dump()))
        except ValidationError:
            raise ServiceError(f"{self.url} does not answer as a wattpace node does") from None


def at_most(values: list[float], wanted: float) -> float:
    """The highest value up to the one wanted, or else the lowest."""
    return max((value for value in values if value <= wanted), default=values[0])
