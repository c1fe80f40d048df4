import csv
import json
import signal
import time
from contextlib import ExitStack, closing
from statistics import fmean

import pytest

from tests.governor.runs import eventually
from tests.operate.services import BusyServer, true_totals_w
from wattpace.circuit.layout import Address
from wattpace.circuit.uniform.messages import Join
from wattpace.circuit.uniform.nodes import Nodes
from wattpace.circuit.uniform.remote import RemoteNode
from wattpace.transport.client import Client, ServiceError
from wattpace.transport.tokens import new_token

WORST_W = 110
TOKEN = new_token()


@pytest.fixture
def cluster(tmp_path, launch):
    """Start nodes, each on an emulated machine of its own."""
    (tmp_path / "token").write_text(TOKEN)
    with ExitStack() as stack:

        def start(count, *options, **emulated):
            roots = [tmp_path / f"root{number}" for number in range(count)]
            machines = [stack.enter_context(BusyServer(r, **emulated).powered()) for r in roots]
            common = ["--machine", "--listen=127.0.0.1:0", "--token-file=token", *options]
            nodes = [
                launch(
                    "node", "--root", root, f"--worst-case={WORST_W}", *common, state=f"s{number}"
                )
                for number, root in enumerate(roots)
            ]
            reach = ["--token-file=token", *(f"--node={n.url()}" for n in nodes)]
            return machines, nodes, [*reach, "--policy=scope"]

        yield start


def test_four_nodes_hold_a_total_cap_and_three_do_once_one_is_killed(cluster, launch, tmp_path):
    cap_w = 280  # ungoverned, they draw 426 W
    machines, nodes, reach = cluster(4, "--restore-after=3s")
    governor = launch(
        "cluster", *reach, f"--cap={cap_w}", "--interval=0.2", "--out=out", "--", "cat"
    )
    governor.shows(lambda now: now.duration_s > 3 and (now.watts or 0) > 0.7 * cap_w)
    before_w = true_totals_w(machines, 1.5)

    nodes[0].stop(signal.SIGKILL)
    after_w = true_totals_w(machines, 2)
    eventually(lambda: machines[0].is_restored)
    after_w += true_totals_w(machines, 2)
    for totals_w in before_w, after_w:
        assert 0.6 * cap_w < fmean(totals_w) < cap_w
        assert fmean(watts >= cap_w for watts in totals_w) < 0.15
    now = governor.shows()
    assert now.nodes[nodes[0].url()] is None
    assert now.watts == pytest.approx(WORST_W + sum(filter(None, now.nodes.values())))

    assert governor.finish() == 0
    assert all(machine.is_restored for machine in machines)
    rows = list(csv.DictReader((tmp_path / "out/seconds.csv").read_text().splitlines()))
    assert {row["cap_w"] for row in rows} == {f"{cap_w}.0"}
    assert json.loads((tmp_path / "out/summary.json").read_text())["backstop"]


def test_a_frozen_node_rejoins_and_a_dead_governors_nodes_restore_themselves(cluster, launch):
    machines, nodes, reach = cluster(2, "--restore-after=3s", obeys_limits=True)
    governor = launch("cluster", *reach, "--cap=80W", "--mean", "--interval=0.2")
    now = governor.shows(lambda now: all(now.nodes.values()))
    assert now.watts == pytest.approx(fmean(now.nodes.values()))
    assert sum(machine.limit_w(0) for machine in machines) <= 160

    nodes[0].process.send_signal(signal.SIGSTOP)
    governor.says("counts at its worst case, 1")
    eventually(lambda: machines[1].watts <= 160 - WORST_W)
    nodes[0].process.send_signal(signal.SIGCONT)
    governor.says("is back")
    governor.shows(lambda now: all(now.nodes.values()))

    governor.stop(signal.SIGKILL)
    for node in nodes:
        node.says(r"is held\n$")
    assert sum(machine.watts for machine in machines) <= 160
    eventually(lambda: all(machine.is_restored for machine in machines))


def test_a_node_needs_its_token_and_keeps_to_its_bounds(cluster, wattpace):
    (machine,), (node,), reach = cluster(1, "--floor=cpu_ghz=1.2", "--ceiling=cpu_ghz=2")

    def status_of(route, token=TOKEN, session="ours", **body):
        with closing(Client(node.url(), token)) as client:
            try:
                client.post(f"/v1/node/{route}", {"session": session, **body})
            except ServiceError as error:
                return error.status
        return 200

    def order(ghz, safe_ghz=1.2, **others):
        setting, safe = ({"cpu_ghz": value, "uncore_ghz": 0.8} for value in (ghz, safe_ghz))
        return status_of("order", setting=setting, safe=safe, limit_w=1, safe_limit_w=1, **others)

    assert status_of("join", new_token(), interval_s=10) == 401
    assert order(2.0) == 409
    assert machine.is_restored
    assert status_of("join", interval_s=10) == 200
    assert status_of("join", session="another", interval_s=10) == 409
    assert [order(2.2), order(1.0), order(2.0, 3.0), order(2.0, session="x")] == [
        400,
        400,
        400,
        409,
    ]
    assert order(2.0) == 200
    assert machine.frequency_file(machine.packages[0][0][0]).read_text() == "2000000\n"
    assert machine.limit_w(0) == 150 / 4
    assert status_of("leave") == 200
    assert machine.is_restored

    twice = wattpace("cluster", *reach, reach[1], "--cap=80W", "--state-dir=state")
    assert (twice.returncode, "one node twice" in twice.stderr) == (2, True)
    assert machine.is_restored
    assert node.stop() == 0


def test_a_setting_is_safe_only_as_far_as_the_load_has_shown(lab):
    machine = lab.machine("a").start()
    address = Address(machine.ready(), (lab.folder / "token").read_text(), None)
    remote = RemoteNode("a", address, Join(session="ours", interval_s=0.2))
    with closing(Nodes([remote], print, mean=False)) as nodes:
        nodes.join(0.2)
        setting = {"cpu_quota": nodes.knobs["cpu_quota"][2]}
        nodes.apply(setting)

        def safe():
            time.sleep(0.2)
            nodes.sample()
            return nodes.safe_at_full_load(setting, 0.0)

        assert safe() == safe() == nodes.floor
        machine.work(True)
        eventually(lambda: safe() == setting)
