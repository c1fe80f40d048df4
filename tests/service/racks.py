"""Racks on a clock that the test moves."""

import asyncio
import time
from contextlib import contextmanager

from tests.service.serving import served, wait_for
from wattpace.service.coordinator import accounts
from wattpace.service.coordinator.config import RackConfig
from wattpace.service.coordinator.ledger import open_ledger
from wattpace.service.coordinator.members import Server, add_tenants, issue_token
from wattpace.service.coordinator.routes import rack_app
from wattpace.service.coordinator.service import Coordinator
from wattpace.transport.client import Client
from wattpace.transport.serving import Listener

NOMINAL_W, SPRINT_W = 100.0, 200.0


def make_rack(folder, names="abcd", **settings):
    """A configuration and its tenants' tokens. A quarter of them can sprint at once."""
    defaults = {"rating": 125 * len(names), "round": 100, "epoch": 400, "recovery": 200}
    config = RackConfig(ledger=folder / "ledger.db", **defaults | settings)
    with open_ledger(config.ledger, create=True) as ledger:
        servers = {name: [Server(name, NOMINAL_W, SPRINT_W)] for name in names}
        return config, add_tenants(ledger, config, servers)


def draws(names, sprinting=()):
    return {name: SPRINT_W if name in sprinting else NOMINAL_W for name in names}


def play(rack, sprinting=(), missing=(), rounds=1):
    """Meter the round under way, and begin the next."""
    for _ in range(rounds):
        now = rack.published.round
        watts = draws(rack.roster.seats, sprinting) | dict.fromkeys(missing)
        rack.record(watts, now.ends_s - now.length_s / 4)
        rack.advance(now.ends_s)


def billed(ledger, column="sprints"):
    return {row["tenant"]: row[column] for row in accounts.statements(ledger)}


class Stepped(Coordinator):
    """The real service, whose clock stands still between steps."""

    now_s = None

    def clock(self):
        self.now_s = self.now_s or time.time()
        return self.now_s

    def play(self, watts):
        """Push these readings over HTTP, and begin the next round."""
        now = self.rack.published.round
        self.now_s = now.ends_s - now.length_s / 4
        self.provider.post("/v1/readings", {"watts": watts})
        self.now_s = now.ends_s
        self.loop.call_soon_threadsafe(self._wake.set)
        wait_for(lambda: self.rack.published.round.number > now.number)

    async def run(self):
        self.loop = asyncio.get_running_loop()
        await super().run()


@contextmanager
def stepped(config):
    """A coordinator on loopback, with its `url`, a `provider` client and a `viewer` token."""
    with open_ledger(config.ledger) as ledger:
        provider, viewer = (issue_token(ledger, role, "test") for role in ("provider", "viewer"))
        notes = []
        coordinator = Stepped(config, ledger, notes.append)
        with served(Listener("127.0.0.1:0"), rack_app(coordinator), coordinator.run) as url:
            coordinator.url, coordinator.viewer, coordinator.notes = url, viewer, notes
            coordinator.provider_token = provider
            coordinator.provider = Client(url, provider, timeout_s=60)
            wait_for(lambda: hasattr(coordinator, "loop"))
            yield coordinator
