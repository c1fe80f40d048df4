import csv
import json
import re
from pathlib import Path

import pytest

from wattpace.cli.rack.simulate import rack_simulate
from wattpace.errors import InputError
from wattpace.files.gains import RECORDED
from wattpace.files.results import ResultsFolder

EXAMPLES = Path(__file__).parents[2] / "examples" / "rack"
SCENARIOS = [path for path in sorted(EXAMPLES.glob("*.toml")) if "workload" in path.read_text()]
FIGURES = {"gain", "utility", "sprint_fraction", "emergency_rate"}
TENANTS = "[[tenants]]\nworkload = "


@pytest.fixture
def simulated(capsys):
    def run(*arguments, **flags):
        rack_simulate(*arguments, json=True, **flags)
        return json.loads(capsys.readouterr().out)

    return run


def test_the_command_prints_one_object_and_writes_a_results_folder(wattpace, tmp_path):
    done = wattpace(
        *["rack", "simulate", "--workload", "Q2", "--servers", 20, "--epochs", 3, "--seed", 1],
        *["--policy", "pacs", "--emergencies", "taxed", "--epsilon", 2, "--delta", 1e-6],
        *["--json", "--out", "results"],
    )
    summary = json.loads(done.stdout)
    assert summary.keys() >= FIGURES | {"agent_steps_per_second"}
    assert [epoch.keys() >= FIGURES for epoch in summary["epochs"]] == [True] * 3
    assert summary["sigma"] == pytest.approx(0.2356, abs=1e-4)
    assert (
        ResultsFolder(tmp_path / "results").read_summary()
        == {"format": 1, "kind": "rack"} | summary
    )
    with (tmp_path / "results" / "epochs.csv").open() as file:
        assert float(list(csv.DictReader(file))[2]["gain"]) == summary["epochs"][2]["gain"]


def test_bad_input_exits_2_with_one_message(wattpace):
    done = wattpace("rack", "simulate", "--epsilon", "0", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "wattpace: epsilon is 0.0: it should be greater than 0\n"


def test_the_default_policy_is_priced(capsys):
    rack_simulate(epochs=2)
    assert "priced on 1,000 servers" in capsys.readouterr().out


@pytest.mark.parametrize(("tolerance", "mode"), [(None, "allowance"), (0, "turns")])
def test_the_baselines_and_the_mode_are_shown(simulated, capsys, tolerance, mode):
    flags = {"workload": "als", "servers": 40, "epochs": 2, "tolerance": tolerance, "aligned": True}
    summary = simulated(**flags)
    assert (summary["mode"], summary["modes"], summary["aligned"]) == (mode, {mode: 2}, True)
    rota = next(row for row in summary["policies"] if row["policy"] == "rota")
    assert rota["gain"] == simulated(**flags, policy="rota")["gain"]
    rack_simulate(**flags)
    text = capsys.readouterr().out
    assert re.search(rf"baseline: rota +{rota['gain']:.4g}", text)
    assert re.search(f"Mode: .*{mode}", text)


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_the_examples_run_at_any_size(simulated, path):
    summary = simulated(path, servers=7, policy="dyprog")
    assert sum(kind["servers"] for kind in summary["tenants"]) == 7
    assert summary["sprint_fraction"] > 0


@pytest.mark.parametrize("name", ["als", "kmeans", "pagerank"])
def test_recorded_traces_ship(simulated, name):
    assert RECORDED[name].is_file()
    assert 0 < simulated(workload=name, policy="greedy", epochs=2)["gain"] < 1 / 3


def test_a_gain_file_beside_the_scenario_is_scaled_by_its_largest_gain_or_the_given_one(
    simulated, tmp_path
):
    (tmp_path / "job.csv").write_bytes(b"\xef\xbb\xbfSecond;Gain\r\n1;4,0\r\n0;4,0\r\n")
    path = tmp_path / "rack.toml"
    text = f'{TENANTS}"job.csv"\n{TENANTS}{{ file = "job.csv", scale = 8 }}\n'
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    whole, halved = simulated(path, policy="greedy", epochs=2)["tenants"]
    assert whole["gain"] == whole["sprint_fraction"]
    assert halved["gain"] == halved["sprint_fraction"] / 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "rack.toml: unknown key 'epoch': did you mean 'epochs'"),
        ("epochs = true", "epochs: true has no meaning"),
        ("epochs = ", "not valid TOML.*line 1"),
        ("[tenants]", "double brackets"),
        ("[[tenants]]\nservers = 3", "tenants #1: workload is missing"),
        (TENANTS + "'M9'", "tenants #1: the workload 'M9' is neither built in nor a file"),
        (TENANTS + "'M1'\nstay_cooling = 1", "tenants #1: stay_cooling is 1: it should be less"),
        (TENANTS + "{ arival_rate = 1, service_rate = 1 }", "did you mean 'arrival_rate'"),
        (TENANTS + "{ gains = [1, -2] }", "gain #2 is -2"),
        (
            TENANTS + "{ gains = [1, 2], transitions = [[1, 0], [0.5, 0.4]] }",
            "row 2 .* sums to 0.9",
        ),
        (TENANTS + "{ gains = [1, 2], transitions = [[1, 0], [1]] }", "rows of one length"),
        ("[breaker]\nsafe_fraction = 0.8", "breaker: trip_fraction is 0.75"),
        ("[privacy]\ndelta = 0", "privacy: delta is 0"),
        ("[privacy]\nservers_per_tenant = 2000", "servers_per_tenant is 2000"),
        ("policy = 'pacs'\n[privacy]\nalpha = 2", "no noise meets epsilon 1"),
        ("[[changes]]\nepoch = 120\nsafe_fraction = 0.1", "changes #1: epoch is 120"),
        ("[[changes]]\nepoch = 5\narrival_factor = 2", "only queues"),
    ],
)
def test_a_bad_scenario_is_named(tmp_path, text, message):
    (tmp_path / "rack.toml").write_text(text + "\n")
    with pytest.raises(InputError, match=message):
        rack_simulate(tmp_path / "rack.toml")


@pytest.mark.parametrize(
    ("rows", "message"),
    [("0,1\n1,", "line 3: gain is empty"), ("0,1\n0,2", "line 3: second"), ("0,0", "every gain")],
)
def test_a_bad_gain_file_is_named(tmp_path, rows, message):
    (tmp_path / "job.csv").write_text(f"second,gain\n{rows}\n")
    with pytest.raises(InputError, match=message):
        rack_simulate(workload=str(tmp_path / "job.csv"))
