"""Govern a circuit, until a signal comes or a command ends."""

import resource
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from wattpace.circuit.allocator import Known
from wattpace.circuit.head import Head, edits
from wattpace.circuit.layout import Layout
from wattpace.circuit.messages import Message, Pace
from wattpace.circuit.uniform.nodes import Nodes
from wattpace.circuit.uniform.run import uniform_steps
from wattpace.circuit.view import LIMIT_COLUMNS, NODE_COLUMNS, HeadView
from wattpace.errors import InputError
from wattpace.files.state import StateFolder
from wattpace.governor.loop import Step
from wattpace.job.launch import prepare_job
from wattpace.job.process import check_command
from wattpace.job.signals import SignalRelay, StopSignals
from wattpace.job.user import User
from wattpace.machine.knobs.actuator import WaitUntil
from wattpace.machine.progress.reported import Reports
from wattpace.notes import say
from wattpace.operate.daemon import Daemon, DaemonOptions
from wattpace.operate.record import RunFolder

_TO_HOLD_ALL_S = 30.0  # a node waits for its meter's first reading


class _Saved(Message):
    """What a head keeps on disk."""

    head: str = Field(default_factory=lambda: secrets.token_hex(16), min_length=1, max_length=64)
    nodes: Known = Field(default_factory=dict)


@dataclass(frozen=True)
class ClusterOptions:
    """What the user asked of `cluster`, beyond what a daemon takes."""

    layout: Layout
    file: Path | None
    mean: bool
    command: Sequence[str]
    environment: Mapping[str, str]
    out: Path | None


def run_cluster(cluster: ClusterOptions, options: DaemonOptions) -> dict[str, Any]:
    """Govern, and return a summary like `run`'s. Call it on the main thread."""
    command, environment, layout = cluster.command, cluster.environment, cluster.layout
    if command:
        check_command(command, environment)
    if cluster.file and (cluster.mean or not options.tuning.wants_throttle):
        raise InputError("--circuit describes leases on a total: drop --mean and --policy")
    urls = [address.url for address in layout.addresses.values()]
    folder = RunFolder(cluster.out, User.behind_sudo(environment), say) if cluster.out else None
    with ExitStack() as stack:
        stop = None if command else StopSignals()
        subject = (
            str(cluster.file.absolute()) if cluster.file else f"{sorted(urls)}, mean={cluster.mean}"
        )
        # A command is a new job, with nothing to take up.
        daemon = Daemon("cluster", None if command else subject, options, stack, folder)
        job = None
        if command:
            relay = stack.enter_context(closing(SignalRelay()))
            reports = stack.enter_context(closing(Reports()))
            job = prepare_job(command, environment, relay, reports, stack)
        waiter = job or stop
        assert waiter
        # Each node takes a descriptor. The job has been forked, and so keeps its own limit.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        progress: HeadView | Nodes
        if options.tuning.wants_throttle:
            steps, view = _leased_steps(cluster, options, daemon, folder, waiter.wait_until, stack)
            progress, fields = view, view.fields
        else:
            steps, nodes = uniform_steps(
                layout,
                daemon,
                options,
                waiter.wait_until,
                stack,
                mean=cluster.mean,
                has_job=bool(job),
            )
            progress, fields = nodes, lambda: {"nodes": nodes.watts}
        say(f"governing {progress.covers} under {daemon.cap.now_w():g} W")
        if job:
            job.release()
        daemon.session.follow(steps, progress, job, fields)
        return daemon.session.finish(command, job.wait() if job else 0, nodes=urls)


def _leased_steps(
    cluster: ClusterOptions,
    options: DaemonOptions,
    daemon: Daemon,
    results: RunFolder | None,
    wait_until: WaitUntil,
    stack: ExitStack,
) -> tuple[Iterator[Step], HeadView]:
    tuning, notify, name = options.tuning, daemon.notify, f"{options.name}.json"
    if tuning.risk is not None:
        notify("--risk has no effect, as each node's throttle holds its lease")
    state = stack.enter_context(closing(StateFolder.open(options.state_dir, "circuits")))
    try:
        saved = _Saved.model_validate({} if cluster.command else state.read(name) or {})
    except ValidationError as error:
        raise InputError(f"{state.path / name} is not a head's record: delete it") from error

    def store(known: Known) -> None:
        if not cluster.command:
            state.write(name, {"head": saved.head, "nodes": known})

    head = Head(
        cluster.layout,
        daemon.cap,
        options.schedule,
        Pace(interval_s=tuning.interval_s, window_s=tuning.window_s, seed=tuning.seed),
        notify,
        scale=len(cluster.layout.members) if cluster.mean else 1,
        name=saved.head,
        known=saved.nodes,
        store=store,
    )
    stack.callback(head.close)
    head.greet()
    if cluster.command:  # its shares are its own, and it must not start before they are held
        stack.callback(head.release)
        head.hold_all(_TO_HOLD_ALL_S)
    view = HeadView(head, tuning, notify)
    daemon.session.begin(view)
    looks = (
        stack.enter_context(closing(edits(cluster.file, head, notify))) if cluster.file else None
    )

    def each_interval() -> None:
        daemon.keep_cap()
        if looks:
            next(looks)

    steps = view.steps(wait_until, each_interval)
    return _tabled(steps, view, results, stack) if results else steps, view


def _tabled(
    steps: Iterable[Step], view: HeadView, results: RunFolder, stack: ExitStack
) -> Iterator[Step]:
    """Pass the steps on, and write each node's and each limit's figures."""
    tables = {
        part: (stack.enter_context(results.table(part, ["second", "name", *columns])), columns)
        for part, columns in (("nodes", NODE_COLUMNS), ("limits", LIMIT_COLUMNS))
    }
    second = 0.0
    for step in steps:
        second += step.reading.duration_s
        for part, (add_row, columns) in tables.items():
            for name, figures in view.circuit[part].items():
                cells = [second, name, *map(figures.get, columns)]
                add_row([round(cell, 3) if isinstance(cell, float) else cell for cell in cells])
        yield step
