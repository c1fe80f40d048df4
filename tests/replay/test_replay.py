import gzip
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from wattpace.errors import InputError
from wattpace.replay.comparison import compare
from wattpace.replay.models import MODEL_GROUPS, load_traces, modelled_trace
from wattpace.replay.protocol import cap_watts, protocol_cases, summarise
from wattpace.replay.scoring import REPLAY_POLICIES, Case, replay
from wattpace.replay.trace import read_trace
from wattpace.tuner import POLICIES, Policy

CONVERTER = Path(__file__).parents[2] / "benchmarks" / "convert_scope_pickles.py"
RUNS = {1: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19], 2: [20, 21, 22, 23, 24], 4: [40, 50, 60, 70]}


@pytest.fixture
def trace_file(tmp_path):
    rows = [f"{cores},{t},{w}" for cores, watts in RUNS.items() for t, w in enumerate(watts)]
    path = tmp_path / "job.csv"
    path.write_text("\n".join(["cores,second,watts", *reversed(rows)]))
    return path


def means(cases, policy):
    return summarise([replay(case, policy).score for case in cases])


def test_a_spliced_run_is_scored_as_worked_out_by_hand(trace_file):
    class LeapAfterTwoSeconds(Policy):
        heeds_cap, seconds = False, 0

        def observe(self, index, objective, safety):
            self.seconds += 1

        def choose(self):
            return 0 if self.seconds < 2 else 2

        def safe_set(self):
            return np.array([1, 2])

    run = replay(Case(read_trace(trace_file), cap_w=60, start=0), LeapAfterTwoSeconds)
    # Progress: 0.1, 0.2, then 0.445, 0.695, 0.945, and 0.22 of one more second.
    assert run.true_watts == [10, 11, 40, 50, 60, 70]
    score = run.score
    assert (score.time_s, score.speedup, score.over_oracle) == pytest.approx(
        (5.22, 10 / 5.22, 5.22 / 5)
    )
    assert (score.violation_pct, score.violation_magnitude) == pytest.approx((122 / 5.22, 65 / 60))
    assert (score.coverage_pct, score.poc_pct, score.avm) == pytest.approx((50, 200 / 3, 70 / 60))


def test_static_and_oracle_run_their_recordings_exactly():
    for case in protocol_cases([modelled_trace("classify")], ["p50"], 2):
        static, oracle = (replay(case, policy).score for policy in ("static", "oracle"))
        assert (static.speedup, oracle.over_oracle) == pytest.approx((1, 1))
        assert static.violation_pct == oracle.violation_pct == 0


def test_a_work_column_is_the_objective(tmp_path):
    path = tmp_path / "job.csv"
    path.write_text("cores,second,watts,work\n1,0,10,7\n1,1,10,9\n")
    steps = replay(Case(read_trace(path), 20, 0), "static").steps
    assert [step.reading.work_per_s for step in steps] == [7, 9]


def test_the_protocol_draws_fast_and_slow_safe_starts():
    trace = modelled_trace("rank")
    cases = protocol_cases([trace])
    assert len(cases) == 50
    assert (trace.peaks_w < cap_watts(trace, "p40")).mean() == pytest.approx(0.4, abs=0.01)
    assert all(trace.peaks_w[case.start] < case.cap_w for case in cases)
    times_s = trace.lengths_s[[case.start for case in cases]].reshape(5, 2, 5)
    assert (times_s[:, 0].max(axis=1) < times_s[:, 1].min(axis=1)).all()


def test_a_profile_with_estimated_and_tied_watts_replays_under_its_label(tmp_path):
    (tmp_path / "job.csv").write_text("cores,second,watts\n1,0,120\n1,1,120\n2,0,120\n")
    (tmp_path / "job.csv.json").write_text('{"format": 1, "sensor": {"estimated": true}}')
    summary = compare(protocol_cases([read_trace(tmp_path / "job.csv")]), ["oracle"]).summary()
    assert summary["basis"] == "Replayed on recordings with estimated watts"
    assert summary["results"][0]["violation_pct"] == 0


def test_the_modelled_rapl_moves_only_the_frequencies():
    (case, _) = protocol_cases([modelled_trace("classify")], ["p80"], 1)
    settings = [step.setting for step in replay(case, "rapl").steps]
    assert {(s["smt"], s["sockets"], s["cores"]) for s in settings} == {(1, 2, 12)}
    assert len({s["cpu_ghz"] for s in settings}) > 2


def test_the_default_beats_scope_on_modelled_machines_that_break_the_servers_habits():
    names = [f"model:{name}" for name in MODEL_GROUPS["awkward"] if name != "doubling"]
    results = compare(protocol_cases(load_traces(names), ["p50"], 1), ["pace", "scope"]).summary()
    pace, scope = results["results"]
    assert pace["speedup"] > scope["speedup"]
    assert pace["violation_pct"] < scope["violation_pct"] / 2


def test_scope_and_the_default_on_the_published_recordings(reference_data):
    traces = map(read_trace, sorted(reference_data.glob("hibench/*.csv.gz")))
    cases = protocol_cases(traces)
    throttled = means(cases[::5], "pace-throttled")
    assert throttled["over_oracle"] <= 1.08
    assert throttled["violation_pct"] <= 0.1
    scope, pace = means(cases, "scope"), means(cases, "pace")
    assert scope["speedup"] >= 1.2
    assert scope["violation_pct"] <= 2.5
    assert pace["speedup"] >= 2.7
    assert pace["over_oracle"] <= 1.25
    assert pace["violation_pct"] <= 0.3


def test_the_command_compares_every_policy(wattpace):
    done = wattpace("replay", "model:gpu", "--cap=p60", "--policy=all", "--starts=1", "--json")
    results = json.loads(done.stdout)["results"]
    assert [row["policy"] for row in results] == list(REPLAY_POLICIES)
    assert all(row["over_oracle"] > 0 and row["violation_magnitude"] >= 0 for row in results)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cap", "5W"], "give more than 19 W"),
        (["--cap", "1,2kW"], "no comma"),
        (["--policy", "best"], "policy is 'best'"),
        (["--gamma", "2"], "gamma is no option of pace"),
        (["--starts", "x"], "--starts"),
        (["absent.csv"], "cannot read absent.csv"),
    ],
)
def test_bad_input_exits_2_with_one_message(wattpace, trace_file, arguments, message):
    done = wattpace("replay", trace_file, "--json", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cores,second,watts\n1,0,10\n1,2,10\n", "line 3: second is 2"),
        ("cores,second,watts\n1,0,10\n1,0,10\n", "line 3: second is 0"),
        ("cores,second,watts\n1,0,10\n1,1,\n", "line 3: watts is empty"),
        ("cores,second,watts\n1,0,-4\n", "line 2: watts is -4"),
        ("second,watts\n0,10\n", "has no knob"),
        ("cores,watts,speed\n1,10,3\n", "no column second or work_per_s"),
        ("cores,watts,work_per_s\n1,10,3\n2,12,0\n", "line 3: work_per_s is 0"),
    ],
)
def test_a_damaged_trace_is_refused_at_its_line(tmp_path, text, message):
    (tmp_path / "job.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_trace(tmp_path / "job.csv")


def convert(path, out):
    command = [sys.executable, CONVERTER, "--out", out, path]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_converter_reproduces_the_published_trace(reference_data, tmp_path):
    convert(reference_data / "hibench" / "bayes.pkl", tmp_path)
    ours, published = (
        gzip.decompress((folder / "bayes.csv.gz").read_bytes()).splitlines()
        for folder in (tmp_path, reference_data / "hibench")
    )
    assert ours == published


def test_the_converter_runs_nothing_in_a_pickle(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / "odd.pkl").write_bytes(pickle.dumps(MakesAFile()))
    assert "not one of the published" in convert(tmp_path / "odd.pkl", tmp_path).stderr
    assert not (tmp_path / "made").exists()


SWEEP = "cores,watts,work_per_s\n1,50,10\n2,70,18\n2,74,22\n4,98,30\n8,150,40\n"


def test_a_sweep_is_scored_by_the_work_of_two_minutes(tmp_path):
    (tmp_path / "job.csv").write_text(SWEEP)
    sweep = read_trace(tmp_path / "job.csv")
    cases = protocol_cases([sweep], starts_of_each_kind=1)
    assert [case.cap_w for case in cases] == pytest.approx(np.array([80, 105, 130]) / 0.97)
    # 98 W is within the noise of a 100 W cap, so the best is the mean of the two-core rows.
    static, oracle = (replay(Case(sweep, 100, 0), policy) for policy in ("static", "oracle"))
    assert len(static.steps) == 120
    assert np.std(static.true_watts) == pytest.approx(0.015 * 50, rel=0.2)
    assert (static.score.share_of_best, static.score.speedup) == pytest.approx((0.5, 1))
    assert (oracle.score.share_of_best, oracle.score.speedup) == pytest.approx((1, 2))
    assert means(cases, "pace")["share_of_best"] > 0.9


def test_the_command_runs_every_policy_that_suits_a_sweep(wattpace, tmp_path):
    (tmp_path / "job.csv").write_text(SWEEP)
    done = wattpace("replay", tmp_path / "job.csv", "--policy=all", "--starts=1", "--json")
    summary = json.loads(done.stdout)
    assert summary["basis"] == "Replayed on sweeps with modelled noise"
    assert [row["policy"] for row in summary["results"]] == [*POLICIES, "offline", "oracle"]
    with pytest.raises(InputError, match="does not show the idle power"):
        replay(Case(read_trace(tmp_path / "job.csv"), 100, 0), "throttle")


def test_learning_behind_the_throttle_beats_the_throttle_alone_and_an_ideal_rapl():
    policies = ["pace-throttled", "rapl-ideal", "throttle"]
    cases = protocol_cases([modelled_trace("classify")], ["p40", "p70"], 1)
    summary = compare(cases, policies).summary()
    learner, rapl, alone = (row["over_oracle"] for row in summary["results"])
    assert learner < 1.05 < rapl < alone
    assert all(row["modelled"] and row["violation_pct"] < 0.1 for row in summary["results"])
    assert summary["basis"].endswith("with the throttle or RAPL modelled")


def test_the_ideal_rapl_keeps_all_cpus_and_takes_the_clock_that_gets_most_done(tmp_path):
    runs = {(1, 1): [10] * 12, (1, 2): [30] * 8, (2, 1): [20] * 2, (2, 2): [110] * 4}
    rows = [f"{f},{n},{t},{w}" for (f, n), watts in runs.items() for t, w in enumerate(watts)]
    (tmp_path / "job.csv").write_text("\n".join(["cpu_ghz,cores,second,watts", *rows]))
    trace = read_trace(tmp_path / "job.csv")
    times_s = [replay(Case(trace, cap_w, 0), "rapl-ideal").score.time_s for cap_w in (40, 90)]
    assert times_s == pytest.approx([8, 4 / 0.8], rel=0.01)
