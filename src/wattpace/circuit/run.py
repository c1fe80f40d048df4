"""Govern a cluster, until a signal comes or a command ends."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wattpace.circuit.messages import Join
from wattpace.circuit.nodes import Nodes
from wattpace.circuit.remote import remote_nodes
from wattpace.job.launch import prepare_job
from wattpace.job.process import check_command
from wattpace.job.signals import SignalRelay, StopSignals
from wattpace.job.user import User
from wattpace.machine.progress.meter import describe_source
from wattpace.notes import say
from wattpace.operate.daemon import Daemon, DaemonOptions
from wattpace.operate.record import Record, RunFolder
from wattpace.transport.tokens import read_token
from wattpace.tuner import DEFAULT_POLICY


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


class _Subject:
    """The nodes in the parts that a daemon asks for."""

    def __init__(self, nodes: Nodes) -> None:
        self.knobs = self.sensor = self.progress = nodes
        self.own_cap_w, self.counted_w = nodes.own_cap_w, nodes.counted_w

    @property
    def nodes(self) -> Mapping[str, float | None]:
        return self.sensor.watts


def run_cluster(cluster: ClusterOptions, options: DaemonOptions) -> dict[str, Any]:
    """Govern, let the nodes go, and return a summary like `run`'s. Call it on the main thread."""
    command, environment = cluster.command, cluster.environment
    if command:
        check_command(command, environment)
    join = Join(session=secrets.token_hex(16), interval_s=options.interval_s)
    tokens = [read_token(path) for path in cluster.token_files]
    remotes = remote_nodes(cluster.urls, tokens, cluster.ca_file, join)
    folder = RunFolder(cluster.out, User.behind_sudo(environment), say) if cluster.out else None
    with ExitStack() as stack:
        stop = None if command else StopSignals()
        # A command is a new job, with nothing to take up.
        governed = None if command else f"{sorted(cluster.urls)}, mean={cluster.mean}"
        daemon = Daemon("cluster", governed, options, stack)
        nodes = stack.enter_context(closing(Nodes(remotes, daemon.notify, mean=cluster.mean)))
        nodes.join(options.interval_s)
        subject, cap_w = _Subject(nodes), daemon.cap_w
        governor = daemon.governor_for(subject, is_running=not command)
        record = Record(list(nodes.knobs), add_row=lambda _: None)
        if folder:
            record = stack.enter_context(folder.record(list(nodes.knobs), nodes.estimated))
        say(f"governing {nodes.covers} under {cap_w:g} W")
        started, status = datetime.now(UTC).isoformat(timespec="seconds"), 0
        if stop:
            daemon.govern(subject, governor, stop.wait_until, record)
        else:
            relay = stack.enter_context(closing(SignalRelay()))
            job, _ = prepare_job(command, environment, relay, stack)
            job.release()
            daemon.govern(subject, governor, job.wait_until, record)
            status = job.wait()
    summary = {
        "command": list(command),
        "name": options.name,
        "started": started,
        "exit_status": status,
        "policy": options.tuner.policy or DEFAULT_POLICY,
        "cap_w": cap_w,
        "interval_s": options.interval_s,
        "nodes": cluster.urls,
        "progress": describe_source(nodes.source),
        **governor.describe(),
        **record.totals(),
        "notes": list(daemon.notify.said),
        "folder": folder and str(folder.path),
    }
    if folder:
        folder.write_summary(summary)
    return summary
