"""One governor for all the nodes."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

from wattpace.circuit.layout import Layout
from wattpace.circuit.uniform.messages import Join
from wattpace.circuit.uniform.nodes import Nodes
from wattpace.circuit.uniform.remote import RemoteNode
from wattpace.control.throttle import Glance
from wattpace.governor.cap import Cap
from wattpace.governor.loop import Step
from wattpace.machine.knobs.actuator import WaitUntil
from wattpace.operate.daemon import Daemon, DaemonOptions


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


def uniform_steps(
    layout: Layout,
    daemon: Daemon,
    options: DaemonOptions,
    wait_until: WaitUntil,
    stack: ExitStack,
    *,
    mean: bool,
    has_job: bool,
) -> tuple[Iterator[Step], Nodes]:
    """Take every node, until `stack` closes, and put all at a safe start."""
    join = Join(session=secrets.token_hex(16), interval_s=options.tuning.interval_s)
    remotes = [RemoteNode(name, address, join) for name, address in layout.addresses.items()]
    nodes = stack.enter_context(closing(Nodes(remotes, daemon.notify, mean=mean)))
    nodes.join(options.tuning.interval_s)
    cap, running = _OwnCap(daemon.cap, nodes), None if has_job else Glance(0.0, 0.0)
    governor = daemon.governor_for(nodes, nodes, nodes, cap=cap, running=running)
    return daemon.keeping(governor, cap.as_counted(governor.steps(nodes, wait_until))), nodes
