"""Govern a cluster, until a signal comes or a command ends."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wattpace.circuit.messages import Join
from wattpace.circuit.nodes import Nodes
from wattpace.circuit.remote import remote_nodes
from wattpace.control.throttle import Glance
from wattpace.governor.cap import Cap
from wattpace.governor.loop import Step
from wattpace.job.launch import prepare_job
from wattpace.job.process import check_command
from wattpace.job.signals import SignalRelay, StopSignals
from wattpace.job.user import User
from wattpace.machine.progress.reported import Reports
from wattpace.notes import say
from wattpace.operate.daemon import Daemon, DaemonOptions
from wattpace.operate.record import RunFolder
from wattpace.transport.tokens import read_token


@dataclass(frozen=True)
class ClusterOptions:
    """What the user asked of `cluster`, beyond what a daemon takes."""

    urls: list[str]
    token_files: list[Path]
    ca_file: Path | None
    mean: bool
    command: Sequence[str]
    environment: Mapping[str, str]
    out: Path | None


class _OwnCap:
    """The cap on the nodes that answer, after the worst cases of those that do not."""

    def __init__(self, cap: Cap, nodes: Nodes) -> None:
        self._cap, self._nodes = cap, nodes

    def now_w(self) -> float:
        return self._nodes.own_cap_w(self._cap.now_w())

    def lasting_w(self) -> float:
        return self._nodes.own_cap_w(self._cap.lasting_w())

    def as_counted(self, steps: Iterable[Step]) -> Iterator[Step]:
        """The steps against the whole cap."""
        cap_w = self._cap.now_w()
        for step in steps:
            watts = step.reading.watts and self._nodes.counted_w(step.reading.watts)
            yield replace(step, reading=replace(step.reading, watts=watts), cap_w=cap_w)
            cap_w = self._cap.now_w()


def run_cluster(cluster: ClusterOptions, options: DaemonOptions) -> dict[str, Any]:
    """Govern, let the nodes go, and return a summary like `run`'s. Call it on the main thread."""
    command, environment = cluster.command, cluster.environment
    if command:
        check_command(command, environment)
    join = Join(session=secrets.token_hex(16), interval_s=options.tuning.interval_s)
    tokens = [read_token(path) for path in cluster.token_files]
    remotes = remote_nodes(cluster.urls, tokens, cluster.ca_file, join)
    folder = RunFolder(cluster.out, User.behind_sudo(environment), say) if cluster.out else None
    with ExitStack() as stack:
        stop = None if command else StopSignals()
        # A command is a new job, with nothing to take up.
        governed = None if command else f"{sorted(cluster.urls)}, mean={cluster.mean}"
        daemon = Daemon("cluster", governed, options, stack, folder)
        nodes = stack.enter_context(closing(Nodes(remotes, daemon.notify, mean=cluster.mean)))
        nodes.join(options.tuning.interval_s)
        cap, running = _OwnCap(daemon.cap, nodes), None if command else Glance(0.0, 0.0)
        governor = daemon.governor_for(nodes, nodes, nodes, cap=cap, running=running)
        say(f"governing {nodes.covers} under {daemon.cap.now_w():g} W")
        job = None
        if command:
            relay = stack.enter_context(closing(SignalRelay()))
            reports = stack.enter_context(closing(Reports()))
            job = prepare_job(command, environment, relay, reports, stack)
            job.release()
        waiter = job or stop
        assert waiter
        steps = daemon.keeping(governor, cap.as_counted(governor.steps(nodes, waiter.wait_until)))
        daemon.session.follow(steps, nodes, job, lambda: {"nodes": nodes.watts})
        return daemon.session.finish(command, job.wait() if job else 0, nodes=cluster.urls)
