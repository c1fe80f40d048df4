"""The commands, as a provider and a tenant type them."""

import csv
import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.service.racks import make_rack, play, stepped
from tests.service.serving import self_signed, wait_for
from wattpace.cli.rack.add import rack_add
from wattpace.cli.rack.emergency import rack_emergency
from wattpace.cli.rack.noise import rack_noise
from wattpace.cli.rack.revoke import rack_revoke
from wattpace.cli.rack.statements import rack_statements
from wattpace.cli.rack.tenants import rack_tenants
from wattpace.cli.rack.token import rack_token
from wattpace.errors import InputError
from wattpace.governor.cap import Caps
from wattpace.service.coordinator.config import RackConfig
from wattpace.service.coordinator.ledger import open_ledger
from wattpace.service.coordinator.members import Server, add_tenants
from wattpace.service.coordinator.rack import Rack
from wattpace.service.demo import DemoServer
from wattpace.transport.client import Client

EXAMPLE = Path(__file__).parents[2] / "examples" / "service"


@contextmanager
def started(folder, *arguments):
    command = [sys.executable, "-m", "wattpace", *arguments]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_a_provider_and_a_tenant_with_a_real_governor_over_tls(tmp_path, wattpace):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    certificate, _ = self_signed(tmp_path)
    with (tmp_path / "rack.toml").open("a") as file:
        file.write('listen = "127.0.0.1:0"\ncertificate = "cert.pem"\nkey = "key.pem"\n')
    token = wattpace("rack", "add", "rack.toml", "acme", "--nominal=300W", "--sprint=450W").stdout
    (tmp_path / "acme.token").write_text(token)
    meters = wattpace("rack", "token", "rack.toml", "meters", "--role=provider").stdout.strip()
    model = ["--sensor=model", "--idle=20W", "--peak=100W", "--interval=0.2", "--knobs=cores"]
    places = ["--control=control.sock", "--out=run", "--state-dir=state"]
    with ExitStack() as running:
        coordinator = running.enter_context(started(tmp_path, "rack", "coordinator", "rack.toml"))
        running.enter_context(
            started(tmp_path, "run", "--cap=220W", *model, *places, "--", "sleep", "300")
        )
        url = re.search(r"https://[\d.:]+", coordinator.stderr.readline())[0]
        (tmp_path / "agent.toml").write_text(
            f'coordinator = "{url}"\ntoken_file = "acme.token"\nca_file = "cert.pem"\n'
            'signal_command = "echo 1"\ngovernor = "control.sock"\noverhead = "80W"\n'
        )
        agent = running.enter_context(
            started(tmp_path, "rack", "agent", "agent.toml", "--state-dir=state")
        )
        provider = Client(url, meters, ca_file=certificate, timeout_s=60)

        def has_sprinted_and_come_back():
            provider.post("/v1/readings", {"watts": {"acme": 100}})
            seconds = tmp_path / "run" / "seconds.csv"
            rows = csv.DictReader(seconds.read_text().splitlines()) if seconds.exists() else []
            return re.search("370.*220", " ".join(row["cap_w"] for row in rows))

        wait_for(has_sprinted_and_come_back)
        assert "acme owes 0.00" in wattpace("rack", "account", "agent.toml").stdout
        rack_revoke(tmp_path / "rack.toml", "acme")
        assert agent.wait(60) == 2
        assert "revoked" in agent.stderr.read()
    assert coordinator.returncode == 0
    [learned] = tmp_path.glob("state/agents-*/*.json")
    assert any(json.loads(learned.read_text())["learner"]["learned"][:5])


def test_a_server_is_capped_before_it_has_a_seat_and_while_the_coordinator_is_down(tmp_path):
    config, _ = make_rack(tmp_path, rating=1000)
    watts = tmp_path / "watts"

    def first_cap():
        watts.write_text("")
        with started(tmp_path, "rack", "agent", "agent.toml", "--state-dir=state"):
            return wait_for(watts.read_text)

    with stepped(config) as coordinator:
        with open_ledger(config.ledger) as ledger:
            tokens = add_tenants(ledger, config, {"late": [Server("late", 300, 450)]})
        (tmp_path / "token").write_text(tokens["late"])
        (tmp_path / "agent.toml").write_text(
            f'coordinator = "{coordinator.url}"\ntoken_file = "token"\noverhead = "80W"\n'
            'signal_command = "echo 1"\ncap_command = "echo $WATTPACE_CAP_W >> watts"\n'
        )
        assert first_cap() == "220\n"
    assert first_cap() == "220\n"


def test_the_demo(wattpace):
    result = json.loads(wattpace("rack", "demo", "--agents=4", "--seconds=5", "--json").stdout)
    assert result["agents"] == 4
    assert result["epochs"]
    assert result["sprints"] > 0


def test_the_demos_meters_show_a_server_that_breaks_its_cap(tmp_path):
    ungoverned = SimpleNamespace(run_a_second=lambda cap_w: SimpleNamespace(watts=2 * cap_w))
    control = SimpleNamespace(caps=Caps(60))
    assert DemoServer(ungoverned, control, tmp_path / "gain").tick() == 120


def test_statements_keep_names_as_text_and_split_time_without_overlap(tmp_path, capsys):
    names = ["=cmd|' /c calc'!A1", "[bold]b", "c", "d"]
    config, _ = make_rack(tmp_path, names)
    with open_ledger(config.ledger) as ledger:
        play(Rack(config, ledger, 0), names[0:1], rounds=8)
    (path := tmp_path / "rack.toml").write_bytes(b'\xef\xbb\xbfrating = "0.5kW"\r\n')
    for period in {"until": "1970-01-01T00:13:20"}, {"since": "1970-01-01T01:13:20+01:00"}:
        rack_statements(path, **period)
        rows = list(csv.reader(capsys.readouterr().out.splitlines()))
        assert rows[1] == [f"'{names[0]}", "1", "4", "3", "0", "300.0"]
    rack_statements(path, tenant="c", by_epoch=True, json=True)
    assert [row["epoch"] for row in json.loads(capsys.readouterr().out)["statements"]] == [0, 1]
    rack_tenants(path)
    assert "[bold]b" in capsys.readouterr().out
    rack_emergency(path, recovery="1h")
    with open_ledger(config.ledger) as ledger:
        assert ledger.alarms_s() == [3600]


@pytest.mark.parametrize("begun", [False, True])
def test_the_provider_can_end_a_recovery_given_by_mistake(tmp_path, begun):
    config, _ = make_rack(tmp_path)
    (path := tmp_path / "rack.toml").write_text("rating = 500")
    with open_ledger(config.ledger) as ledger:
        rack = Rack(config, ledger, 0)
        rack_emergency(path, recovery="15d")
        play(rack, rounds=5 * begun)
        rack_emergency(path, end=True)
        play(rack)
        assert (rack.published.round.state, rack.emergencies) == ("open", 1)
        rack_emergency(path, end=True)
        rack_emergency(path, recovery="1h")
        play(rack, rounds=5)
        assert rack.published.round.state == "recovery"
    with pytest.raises(InputError, match="both given"):
        rack_emergency(path, recovery="1h", end=True)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a", {}, "a tenant already"),
        ("e\nf", {}, "printable"),
        ("e", {"server": ["x", "a"]}, "another server"),
        ("e", {"nominal": "101W"}, "over the rating"),
        ("e", {"sprint": "51W"}, "plus the margin"),
        ("e", {"redfish": ["ftp://pdu.invalid"]}, "Redfish address"),
    ],
)
def test_a_refused_tenant_leaves_no_trace(tmp_path, capsys, name, options, words):
    make_rack(tmp_path)
    (path := tmp_path / "rack.toml").write_text("rating = 500")
    with pytest.raises(InputError, match=words):
        rack_add(path, name, **{"nominal": "50W", "sprint": "200W"} | options)
    rack_tenants(path, json=True)
    assert len(json.loads(capsys.readouterr().out)["tenants"]) == 4


def test_revoking_a_providers_token_as_a_tenants_names_the_flag(tmp_path):
    (path := tmp_path / "rack.toml").write_text("rating = 500")
    rack_token(path, "meters", role="provider")
    with pytest.raises(InputError, match="give --role provider"):
        rack_revoke(path, "meters")
    rack_revoke(path, "meters", role="provider")


def test_the_providers_side_never_loads_numba():
    modules = "wattpace.cli.rack.add, wattpace.cli.rack.noise, wattpace.service.coordinator.server"
    code = f"import sys, {modules}; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('rating = "1,2kW"', "rating: it is '1,2kW'"),
        ("rating = 1\nepsilom = 1", "did you mean 'epsilon'"),
        ('rating = 1\nepoch = "25s"', "whole number of rounds"),
        ("rating = 1\ntrips_at = 2", "tolerance above 0"),
    ],
)
def test_a_bad_configuration_names_its_key(tmp_path, text, words):
    (path := tmp_path / "rack.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        RackConfig.read(path)


def test_the_quoted_noise_is_the_reference_value(capsys):
    rack_noise(servers=1000, epsilon=[1], window="20h", trip_fraction=0.75, json=True)
    [budget] = json.loads(capsys.readouterr().out)["budgets"]
    assert budget["sigma"] == pytest.approx(0.0204, abs=1e-4)
    assert budget["price_can_steer"]
