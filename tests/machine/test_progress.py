import os
import subprocess
import sys
from contextlib import closing

import pytest

from tests.governor.rig import TASK_CLOCK
from tests.machine.emulator import put
from wattpace.errors import MachineError
from wattpace.machine.processes import ProcessTree
from wattpace.machine.progress.meter import ProgressMeter
from wattpace.machine.progress.perf import PerfCounter, instruction_events
from wattpace.machine.progress.reported import Reports

BURN = (
    "import sys, time\nwhile time.process_time() < 0.2: pass\nprint(flush=True); sys.stdin.read()"
)


@pytest.fixture
def shell():
    """Waits for a line, then starts a child that burns 0.2 s, prints a line and stays."""
    command = ["sh", "-c", 'read go; "$0" -c "$1"; :', sys.executable, BURN]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        yield job


def burn(shell):
    shell.stdin.write(b"\n")
    shell.stdout.readline()


def test_perf_counts_children_that_are_still_running(shell):
    try:
        counter = PerfCounter([shell.pid], [TASK_CLOCK])
    except MachineError as error:
        pytest.skip(str(error))
    with closing(counter):
        burn(shell)
        assert counter.count() > 0.15e9
        assert counter.count() < 0.1e9


def test_a_hybrid_chip_gets_an_event_for_each_kind_of_core(tmp_path):
    assert instruction_events(tmp_path) == [(0, 1)]
    put(tmp_path / "sys/devices/cpu_core", type=4)
    put(tmp_path / "sys/devices/cpu_atom", type=10)
    assert instruction_events(tmp_path) == [(0, 4 << 32 | 1), (0, 10 << 32 | 1)]


def test_cpu_time_is_scaled_by_frequency_and_labelled(shell):
    meter = ProgressMeter(ProcessTree(lambda: [shell.pid]), "cpu-time")
    burn(shell)
    work = meter.measure(1.0, cpu_ghz=3.0)
    assert 0.15 < work.busy_cpus < 0.4
    assert work.per_s == 3 * work.busy_cpus
    assert meter.describe()["fallback"]


def test_the_jobs_own_count_takes_over_and_covers_the_time_since_the_last():
    with closing(Reports()) as reports:
        with closing(ProgressMeter(ProcessTree(list), reports=reports)) as meter:
            os.write(reports.descriptor, b"3\n\n0.5\nnan\n1")
            assert meter.measure(1.0).per_s == 5.5
            assert meter.measure(1.0).per_s is None
            os.write(reports.descriptor, b"2\n")
            assert meter.measure(1.0).per_s == 6
            assert meter.describe()["source"] == "reported"
        os.write(reports.descriptor, b"1\n" * 5_000_000)
        assert reports.count() == 5_000_000
        assert os.fstat(reports.descriptor).st_blocks < 10_000
