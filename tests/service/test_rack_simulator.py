"""A live rack makes the simulator's decisions, with real agents over real sockets."""

import threading
import time

import numpy as np
import pytest

from tests.service.racks import billed, draws, make_rack, stepped
from tests.service.serving import wait_for
from wattpace.rack import Breaker, Privacy, Scenario, Tenants, simulate
from wattpace.rack.priced.policy import Priced
from wattpace.service.agent.agent import Agent
from wattpace.service.agent.config import AgentConfig
from wattpace.service.agent.decider import Decider
from wattpace.service.coordinator import budget
from wattpace.service.coordinator.ledger import open_ledger
from wattpace.transport.client import Client

ROUNDS, EPOCHS = 20, 16


def scenario(servers, workload):
    return Scenario(
        # A live rack's cooling and recovery have fixed lengths, here one round each.
        tenants=[Tenants(workload=workload, servers=servers, stay_cooling=0)],
        breaker=Breaker(stay_in_recovery=0),
        privacy=Privacy(epsilon=50),
        tolerance=0.05,
        rounds_per_epoch=ROUNDS,
        epochs=EPOCHS,
    )


class Recorded(Priced):
    def __init__(self, scenario, rng):
        super().__init__(scenario, rng)
        self.signals, self.sprints, self.bulletins, self.trips = [], [], [], []
        self.noise, self.charges = [], []

    def play(self, game, rounds):
        for _ in range(rounds):
            self.signals.append(game.signal.copy())
            self.bulletins.append(self.mechanism.bulletin)
            super().play(game, 1)
            self.sprints.append(game.sprinted.copy())
            self.trips.append(bool(game.rack[0]["recovering"]))

    def draw_noise(self):
        self.noise.append(round(super().draw_noise()))
        return self.noise[-1]

    def settle(self, metered):
        settled = super().settle(metered)
        self.charges.append(settled.charges)
        return settled


class Tenant(Agent):
    """An agent that is its own switch, and tells which round it has dealt with."""

    heeded, caps, leaving = -1, None, False

    def __init__(self, url, token, seed, signal):
        config, client = AgentConfig(token_file="unused"), Client(url, token)
        super().__init__(config, client, signal, Decider(seed=seed), self, repr, len)

    def set(self, caps):
        self.caps = caps

    def _heed(self, announcement, ends_s):
        super()._heed(announcement, ends_s)
        self.heeded = announcement.round.number

    def _follow(self):
        if self.leaving:
            raise InterruptedError
        super()._follow()

    def run(self):
        with pytest.raises(InterruptedError):
            super().run()


@pytest.mark.parametrize(
    ("mode", "simulated"),
    [("price", scenario(200, "M4")), ("allowance", scenario(12, "M6"))],
    ids=["price", "allowance"],
)
def test_a_live_rack_decides_and_bills_as_the_simulator_does(
    tmp_path, monkeypatch, mode, simulated
):
    runs, servers = [], simulated.servers
    simulate(simulated, policy=lambda *given: runs.append(Recorded(*given)) or runs[0])
    [run] = runs
    # To be quick, stop once the price has steered for two epochs and the breaker has tripped.
    steered = np.flatnonzero([bulletin.mode == mode for bulletin in run.bulletins])
    epochs = max(steered[ROUNDS], run.trips.index(True)) // ROUNDS + 1
    if mode == "allowance":
        epochs = EPOCHS - 1
        assert run.bulletins[epochs * ROUNDS - 1].shuffles > 1

    noise = iter(run.noise)
    monkeypatch.setattr(budget, "noise_maker", lambda _: lambda count: count + next(noise))
    monkeypatch.setattr("wattpace.service.agent.agent._LONGEST_RETRY_S", 0.01)
    names = list(map(str, range(servers)))
    timing = {"round": 1000, "epoch": 1000 * ROUNDS, "window": 1000 * ROUNDS * EPOCHS}
    config, tokens = make_rack(
        tmp_path,
        names,
        recovery=1000,
        epsilon=50,
        trips_at=100 * (servers * 1.75 - 1),
        tolerance=simulated.tolerance,
        **timing,
    )
    with stepped(config) as live:

        def signal_of(seat):
            return lambda _: float(
                run.signals[live.rack.published.round.number % len(run.signals)][seat]
            )

        tenants = [
            Tenant(live.url, tokens[name], run.first_seed + seat, signal_of(seat))
            for seat, name in enumerate(names)
        ]
        threads = [threading.Thread(target=tenant.run, daemon=True) for tenant in tenants]
        for thread in threads:
            thread.start()
        try:
            for number, expected in enumerate(run.sprints[: epochs * ROUNDS]):
                wait_for(lambda number=number: all(one.heeded == number for one in tenants))
                sprinting = [time.monotonic() < one.caps.sprint_until_s for one in tenants]
                assert live.rack.published.bulletin == run.bulletins[number]
                assert sprinting == expected.tolist(), f"round {number}"
                if run.trips[number]:  # the simulated breaker's luck is an input
                    live.provider.post("/v1/emergency", {})
                live.play(draws(names, set(np.array(names)[sprinting])))
        finally:
            for tenant in tenants:
                tenant.leaving = True
    for thread in threads:
        thread.join()
    with open_ledger(config.ledger) as ledger:
        owed = billed(ledger, "amount")
    assert [owed[name] for name in names] == pytest.approx(sum(run.charges[:epochs]))
