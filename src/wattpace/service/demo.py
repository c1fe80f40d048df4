"""A whole rack on loopback: real coordinator and agent processes, around modelled servers."""

import ctypes
import math
import multiprocessing
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from wattpace.errors import InputError, MachineError
from wattpace.governor.cap import Cap
from wattpace.governor.cap_control import CapControl
from wattpace.replay.models import modelled_trace
from wattpace.replay.stack import GovernedServer
from wattpace.service.agent.agent import run_agent
from wattpace.service.agent.config import AgentConfig
from wattpace.service.agent.decider import warm_up
from wattpace.service.coordinator import accounts, members
from wattpace.service.coordinator.budget import noise_maker
from wattpace.service.coordinator.config import RackConfig
from wattpace.service.coordinator.ledger import open_ledger
from wattpace.service.coordinator.server import run_coordinator
from wattpace.transport.client import Client, ServiceError
from wattpace.transport.serving import Listener

MOST_AGENTS = 200
NOMINAL_W, SPRINT_W = 60.0, 110.0
_JOBS = ("compress", "factorise", "cluster", "count")
_TICKS_PER_ROUND = 5  # each is a second of a modelled server's time
_ROUNDS_PER_EPOCH = 4
_AGENTS_PER_HALF_SECOND = 40  # of a round, which keeps the modelled servers to half a core
_PRACTICE_S = 20
_SET_PARENT_DEATH_SIGNAL = 1


@dataclass
class DemoServer:
    """A modelled server under a governor, which its agent reaches as it would a real one."""

    model: GovernedServer
    control: CapControl
    gain_file: Path

    def tick(self) -> float:
        """Run a modelled second, tell the agent how busy the job is, and return the watts."""
        cap_w = self.control.caps.at(time.monotonic())
        watts = self.model.run_a_second(cap_w).watts or 0.0
        draft = self.gain_file.with_suffix(".draft")
        draft.write_text(f"{watts / cap_w:.3f}")
        draft.replace(self.gain_file)
        return watts


@dataclass
class DemoRack:
    """The running parts."""

    config: RackConfig
    provider: Client
    page_url: str
    coordinator: BaseProcess
    agents: list[BaseProcess]
    servers: dict[str, DemoServer]
    peak_w: float = 0.0

    def run(self, seconds: float) -> None:
        """Run the servers, and push what their meters read."""
        ends_s = (due_s := time.monotonic()) + seconds
        while due_s < ends_s:
            taken = time.time()
            watts = {name: server.tick() for name, server in self.servers.items()}
            self.peak_w = max(self.peak_w, sum(watts.values()))
            with suppress(ServiceError):  # a meter goes on, whatever the coordinator does
                self.provider.post("/v1/readings", {"watts": watts, "at": taken})
            due_s = max(due_s + self.config.round / _TICKS_PER_ROUND, time.monotonic())
            time.sleep(max(due_s - time.monotonic(), 0))

    def summary(self) -> dict[str, Any]:
        """The closed epochs, from the coordinator's ledger."""
        with open_ledger(self.config.ledger) as ledger:
            epochs = accounts.published(ledger, sys.maxsize, -1)[::-1]
            tenants = list(accounts.statements(ledger))
        return {
            "agents": len(self.agents),
            "epochs_released": sum(epoch["fraction"] is not None for epoch in epochs),
            "sprints": sum(tenant["sprints"] for tenant in tenants),
            "out_of_turn": sum(tenant["out_of_turn"] for tenant in tenants),
            "emergencies": sum(epoch["emergencies"] for epoch in epochs),
            "modelled": True,
            "rating_w": self.config.rating,
            "peak_w": self.peak_w,
            "round_s": self.config.round,
            "epsilon": self.config.epsilon,
            "epochs": epochs,
            "tenants": tenants,
        }


def run_demo(agents: int, seconds: float, notify: Callable[[str], None]) -> dict[str, Any]:
    """Run a rack for so long, rounded up to whole epochs, and return its summary."""
    with demo_rack(agents) as rack:
        # Only a closed epoch is billed. The round more allows for the coordinator's start.
        seconds = math.ceil(seconds / rack.config.epoch) * rack.config.epoch
        notify(f"the rack is running for {seconds:g} s. Watch it at {rack.page_url}")
        rack.run(seconds + rack.config.round)
        if not all(process.is_alive() for process in (rack.coordinator, *rack.agents)):
            raise MachineError("one of the demo's processes ended early: see the messages above")
        return rack.summary()


@contextmanager
def demo_rack(agents: int) -> Iterator[DemoRack]:
    """Start it all in a scratch folder. A quarter of the servers can sprint at once."""
    if not 1 <= agents <= MOST_AGENTS:
        raise InputError(f"--agents is {agents}: give 1 to {MOST_AGENTS}, as each is a process")
    round_s = 0.5 * math.ceil(agents / _AGENTS_PER_HALF_SECOND)
    names = [f"tenant-{number:03}" for number in range(1, agents + 1)]
    warm_up()  # once, before the processes are forked
    noise_maker(1.0)
    models = [_practised_model(seed) for seed in range(agents)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wattpace-")))
        config = RackConfig(
            rating=agents * NOMINAL_W + max(agents // 4, 1) * (SPRINT_W - NOMINAL_W),
            ledger=folder / "ledger.db",
            round=round_s,
            epoch=_ROUNDS_PER_EPOCH * round_s,
            recovery=2 * round_s,
            window=120 * _ROUNDS_PER_EPOCH * round_s,
        )
        with open_ledger(config.ledger, create=True) as ledger:
            tenants = {name: [members.Server(name, NOMINAL_W, SPRINT_W)] for name in names}
            tokens = members.add_tenants(ledger, config, tenants)
            meters = members.issue_token(ledger, "provider", "meters")
            viewer = members.issue_token(ledger, "viewer", "demo")
        with closing(Listener("127.0.0.1:0")) as listener:
            url = listener.url
            # First, as it imports what each agent would otherwise import for itself.
            provider = stack.enter_context(closing(Client(url, meters, timeout_s=round_s)))
            processes = [
                stack.enter_context(forked(_be_agent, folder, name, token, listener))
                for name, token in tokens.items()
            ]
            # Last, so that the meters are running before its first round has settled.
            coordinator = stack.enter_context(forked(run_coordinator, config, _quiet, listener))
        servers = {}
        for name, model in zip(names, models, strict=True):
            control = stack.enter_context(
                closing(CapControl(folder / f"{name}.sock", Cap.constant(NOMINAL_W)))
            )
            servers[name] = DemoServer(model, control, folder / f"{name}.gain")
        page_url = url.replace("//", f"//viewer:{viewer}@")
        yield DemoRack(config, provider, page_url, coordinator, processes, servers)


@contextmanager
def forked(run: Callable[..., None], *arguments: object) -> Iterator[BaseProcess]:
    """A process that starts with all that we have imported, and never outlives the block."""

    def child() -> None:
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        run(*arguments)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _be_agent(folder: Path, name: str, token: str, listener: Listener) -> None:
    listener.close()
    (folder / f"{name}.token").write_text(token)
    config = AgentConfig(
        coordinator=listener.url,
        token_file=folder / f"{name}.token",
        signal_file=folder / f"{name}.gain",
        governor=folder / f"{name}.sock",
    )
    run_agent(config, folder, _quiet)


def _practised_model(seed: int) -> GovernedServer:
    """Its governor has seen the job start, as it would have before joining a rack."""
    job = modelled_trace(_JOBS[seed % len(_JOBS)])
    model = GovernedServer(job, NOMINAL_W, seed, throttled=True)
    for _ in range(_PRACTICE_S):
        model.run_a_second(NOMINAL_W)
    return model


def _quiet(_: str) -> None:
    """A hundred agents' notes would drown the results."""
