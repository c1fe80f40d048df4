import json
import os
import signal
from itertools import product

import pytest

from tests.governor.runs import eventually
from tests.operate.services import MODEL
from wattpace.errors import InputError, MachineError
from wattpace.files.recording import Recording
from wattpace.governor.loop import Reading
from wattpace.machine import sysfs
from wattpace.machine.processes import Process
from wattpace.machine.sensors.counters import ModelSensor
from wattpace.operate.profile import by_second
from wattpace.operate.profile_plan import profile_order, seconds_left
from wattpace.replay.trace import read_trace

KNOBS = {"cpu_ghz": [1.0, 2.0, 3.0, 4.0], "smt": [0, 1], "cores": [1, 2, 4, 8]}
# It counts its runs. The third waits, and meets an interrupt with a status of success.
JOB = """
trap 'exit 0' INT; echo run >> runs
if [ $(wc -l < runs) = 3 ]; then sleep 60 & echo $! > leftover; read line; fi
echo 5 >&$WATTPACE_PROGRESS_FD
"""


def test_an_interrupted_profile_resumes_and_replays(launch, wattpace, tmp_path):
    (tmp_path / "root/sys").mkdir(parents=True)
    options = ["profile", "--out=job.csv.gz", "--settings=4", *MODEL, "--root", tmp_path / "root"]
    runs = tmp_path / "runs"
    first = launch(*options, "--", "sh", "-c", JOB)
    if first.says(r"profiling (\d+) settings")[1] != "4":
        pytest.skip("this machine has too few settings")
    leftover = Process.of(eventually(lambda: sysfs.read_int(tmp_path / "leftover")))
    os.killpg(first.process.pid, signal.SIGINT)
    assert first.finish() == 130
    assert "2 of 4 settings are kept" in first.log
    eventually(lambda: not leftover.is_running())
    before = read_trace(tmp_path / "job.csv.gz")

    second = launch(*options, "--", "sh", "-c", JOB)
    assert second.finish() == 0
    assert "[4/4]" in second.log and "left" in second.log
    assert len(runs.read_text().split()) == 5
    after = read_trace(tmp_path / "job.csv.gz")
    assert (len(before.space), len(after.space)) == (2, 4)
    assert set(before.watts) <= set(after.watts)
    assert (after.work > 0).any()

    replayed = wattpace("replay", "job.csv.gz", "--cap=121W", "--policy=static", "--json")
    assert json.loads(replayed.stdout)["results"][0]["violation_pct"] == 0

    another = launch(*options, "--", "true")
    assert (another.finish(), "another command" in another.log) == (2, True)


def test_a_job_that_fails_is_not_recorded(wattpace, tmp_path):
    failed = wattpace(
        "profile", "--out=j.csv", "--state-dir=s", "--knobs=cores", *MODEL, "--", "false"
    )
    assert (failed.returncode, "ended with status 1" in failed.stderr) == (1, True)
    assert not list(tmp_path.glob("j.csv*"))


def test_a_file_from_elsewhere_is_not_overwritten(tmp_path):
    (tmp_path / "mine.csv").write_text("precious")
    with pytest.raises(InputError, match="by something else"):
        Recording(tmp_path / "mine.csv", ["cores"], {"command": ["true"]})


def test_any_first_few_settings_cover_every_knob():
    order = profile_order(KNOBS)
    assert sorted(order) == list(product(*KNOBS.values()))
    assert order[0] == (4.0, 1, 8)
    assert [sorted(set(values)) for values in zip(*order[:8], strict=True)] == list(KNOBS.values())


def test_the_time_left_allows_for_slower_settings():
    order = profile_order(KNOBS)
    times_s = {key: 100 / key[0] ** 0.5 / key[2] for key in order}
    left_s = seconds_left(list(KNOBS), {key: times_s[key] for key in order[:6]}, order[6:])
    assert left_s == pytest.approx(sum(times_s[key] for key in order[6:]), rel=0.15)


def test_seconds_keep_the_runs_length_and_no_long_gap_is_made_up():
    def ticks(*rows):
        begins_s = [0, *(second for second, _, _ in rows)]
        spans = zip(begins_s, rows, strict=False)
        return [Reading(watts, work, end_s - began_s) for began_s, (end_s, watts, work) in spans]

    sensor = ModelSensor(20, 120)
    run = ticks((1, 50, None), (2, None, 3), (4, 60, None), (4.1, None, 7))
    assert by_second(run, sensor) == ([50, 50, 60, 60], [3, 3, 7, 7])
    for broken in ticks((1, None, 1)), ticks((1, 50, 1), (30, 21, 1)):
        with pytest.raises(MachineError, match="dropped"):
            by_second(broken, sensor)
