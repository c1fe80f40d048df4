"""The agent's signals, cooling and switches, and its failures among real processes."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.service.serving import wait_for
from wattpace.errors import InputError, WattpaceError
from wattpace.governor.cap import Caps
from wattpace.rack.priced.bulletin import Bulletin
from wattpace.service.agent.config import AgentConfig
from wattpace.service.agent.decider import Decider
from wattpace.service.agent.signals import open_signal
from wattpace.service.agent.switches import CommandSwitch
from wattpace.service.announcements import Round, Seat
from wattpace.service.demo import demo_rack, forked


def signal_from(folder, **keys):
    return open_signal(AgentConfig(token_file="unused", folder=folder, **keys))


def test_signals_from_a_file_a_command_and_python(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend("unused")  # so that the path is put back
    (tmp_path / "gain").write_bytes(b"\xef\xbb\xbf0.7\r\n")
    (tmp_path / "tenants_own.py").write_text("def gain(): return 3")
    assert signal_from(tmp_path, signal_file=tmp_path / "gain")(1) == 0.7
    assert signal_from(tmp_path, signal_command="ls gain | wc -l")(30) == 1
    assert signal_from(tmp_path, signal_python="tenants_own:gain")(1) == 3


@pytest.mark.parametrize(
    ("command", "words"),
    [("echo 1,500", "one number"), ("exit 3", "status 3"), ("sleep 50 | cat", "did not finish")],
)
def test_a_failed_signal_says_why(tmp_path, command, words):
    with pytest.raises(WattpaceError, match=words):
        signal_from(tmp_path, signal_command=command)(0.1 if "sleep" in command else 30)


WAITS_FOR_THE_TEST = "until [ -e finished ]; do sleep 0.1; done"


def test_a_signal_does_not_wait_for_what_its_command_left_running(tmp_path):
    read = signal_from(tmp_path, signal_command=f"echo 2; ({WAITS_FOR_THE_TEST}) &")
    with ThreadPoolExecutor() as pool:
        try:
            assert pool.submit(read, 30).result(30) == 2
        finally:
            (tmp_path / "finished").touch()


def test_a_sprint_ends_though_its_command_left_something_running(tmp_path):
    (log := tmp_path / "log").touch()
    command = f"echo $WATTPACE_MODE >> log; ({WAITS_FOR_THE_TEST}) &"
    with closing(CommandSwitch(command, tmp_path)) as switch:
        try:
            switch.set(Caps(100, 200, time.monotonic() + 600))
            wait_for(log.read_text)
            switch.set(Caps(100))
            wait_for(lambda: log.read_text() == "sprint\nnominal\n")
        finally:
            (tmp_path / "finished").touch()


def test_a_signal_from_prometheus_metrics(tmp_path):
    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                b'# TYPE q gauge\nq{a="x",n="1"} 2\nq{a="x",n="2"} 3\nq{a="y"} 9\nqq 1\n'
            )

    with HTTPServer(("127.0.0.1", 0), Metrics) as application:
        threading.Thread(target=application.handle_request).start()
        url = f"http://127.0.0.1:{application.server_port}/metrics"
        assert signal_from(tmp_path, signal_url=url, signal_metric='q{a="x"}')(30) == 5
    with pytest.raises(InputError, match="signal_metric"):
        signal_from(tmp_path, signal_url=url, signal_metric="sum(q{")


@given(st.integers(1, 4), st.lists(st.tuples(st.floats(0, 10), st.booleans()), max_size=40))
def test_cooling_is_kept_whenever_the_agent_restarts(cooling_rounds, rounds):
    seat = Seat(0, 100, 200, Bulletin(0, 0, 0.1, 100, 1, 1, None))
    decider, sprints = Decider(cooling_s=10 * cooling_rounds), []
    for number, (gain, restart) in enumerate(rounds):
        for _ in range(1 + restart):
            if decider.decide(Round(number, "open", number, 10, 0), seat, gain):
                sprints.append(number)
            if restart:
                decider = Decider(cooling_s=10 * cooling_rounds, learned=decider.learned())
    assert all(later - earlier > cooling_rounds for earlier, later in pairwise(sprints))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_cap_command_returns_to_nominal_without_its_agent(tmp_path, fate):
    log = tmp_path / "log"
    log.touch()

    def agent():
        switch = CommandSwitch("echo $WATTPACE_MODE $WATTPACE_CAP_W >> log", tmp_path)
        switch.set(Caps(100))
        wait_for(log.read_text)
        switch.set(Caps(100, 200, time.monotonic() + (1.5 if fate == signal.SIGSTOP else 600)))
        time.sleep(600)

    with forked(agent) as process:
        wait_for(lambda: "sprint" in log.read_text())
        os.kill(process.pid, fate)
        wait_for(lambda: log.read_text() == "nominal 100\nsprint 200\nnominal 100\n")


@pytest.fixture(scope="module")
def rack():
    with demo_rack(8) as rack:
        yield rack


def sprinters(rack):
    now_s = time.monotonic()
    leases = (server.control.caps.sprint_until_s for server in rack.servers.values())
    return [seat for seat, until_s in enumerate(leases) if until_s > now_s]


def stop_during_a_sprint(rack, stop):
    """Returns how long after `stop` the last sprint on any server was to end, in rounds."""
    wait_for(lambda: rack.run(0.01) or sprinters(rack))
    watched = stop() or rack.servers
    stopped_s, last_s = time.monotonic(), 0
    for _ in range(15):
        last_s = max(last_s, *(rack.servers[name].control.caps.sprint_until_s for name in watched))
        time.sleep(rack.config.round / 5)
    return (last_s - stopped_s) / rack.config.round


def test_with_the_coordinator_frozen_all_are_nominal_within_a_round_and_then_resume(rack):
    assert stop_during_a_sprint(rack, lambda: os.kill(rack.coordinator.pid, signal.SIGSTOP)) <= 1
    os.kill(rack.coordinator.pid, signal.SIGCONT)
    wait_for(lambda: rack.run(0.01) or sprinters(rack))


def test_an_emergency_ends_all_sprints_within_a_round(rack):
    def signal_emergency():
        rack.provider.post("/v1/emergency", {"recovery": 4 * rack.config.round})

    assert stop_during_a_sprint(rack, signal_emergency) <= 1


def test_a_killed_agent_leaves_its_server_nominal_within_a_round(rack):
    def kill_a_sprinter():
        seat = wait_for(lambda: sprinters(rack) or rack.run(0.01))[0]
        rack.agents[seat].kill()
        return [list(rack.servers)[seat]]

    assert stop_during_a_sprint(rack, kill_a_sprinter) <= 1


def test_with_the_coordinator_killed_all_are_nominal_within_a_round():
    with demo_rack(2) as rack:
        assert stop_during_a_sprint(rack, rack.coordinator.kill) <= 1
        assert all(agent.is_alive() for agent in rack.agents)
