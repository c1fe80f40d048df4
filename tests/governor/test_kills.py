import os
import random
import signal
import time

import pytest

from tests.governor.runs import eventually
from wattpace.machine.processes import Process
from wattpace.machine.restore.claims import claim

COUNTS_INTERRUPTS = "trap 'echo interrupted' INT; echo ready; until read line; do :; done"


def kill_everything(run):
    guard = Process.of(eventually(run.guard_pid))
    os.killpg(run.pid, signal.SIGSTOP)
    os.kill(guard.pid, signal.SIGKILL)
    os.killpg(run.pid, signal.SIGKILL)
    run.finish()
    eventually(lambda: not guard.is_running())


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_a_signal_ends_the_job_and_the_machine_is_put_back(start, server, send, number):
    run = start("--cap=60W")
    run.wait_for_rows(2)
    assert server.knob_files() != server.as_found
    send(run.pid, number)
    assert run.process.wait(30) == 128 + number
    assert run.left_nothing()


def test_each_signal_reaches_the_job_once(start):
    run = start("--cap=60W", script=COUNTS_INTERRUPTS)
    run.process.stdout.readline()
    for send in (os.killpg, os.kill, os.killpg):
        send(run.pid, signal.SIGINT)
        assert run.process.stdout.readline() == "interrupted\n"
        run.wait_for_rows(len(run.rows()) + 3)
    run.process.stdin.write("stop\n")
    run.process.stdin.flush()
    assert run.process.stdout.read() == ""


def test_after_sigkill_the_job_goes_on_under_the_cap_until_its_end(start, server, wattpace):
    run = start("--cap=60W", script="cat; echo 1 >&$WATTPACE_PROGRESS_FD; echo unharmed")
    run.wait_for_rows(5)
    first_guard = run.guard_pid()
    os.kill(first_guard, signal.SIGKILL)
    eventually(lambda: run.guard_pid() not in (first_guard, None))
    run.process.kill()
    assert "still running" in wattpace("restore", "--root=root", "--state-dir=state").stdout
    assert server.knob_files() != server.as_found
    assert server.history[-1] < 60
    run.finish()
    assert run.stdout == "unharmed\n"
    eventually(run.left_nothing)


def test_a_successor_can_claim_the_package_as_soon_as_the_journal_has_gone(start, server):
    run = start("--cap=60W", "--exclusive")
    run.wait_for_rows(2)
    package = f"{server.root} package 0"
    assert claim(package, run.state) is None
    (journal,) = run.state.glob("journal-*/*.json")
    os.killpg(run.pid, signal.SIGKILL)
    deadline_s = time.monotonic() + 30
    while journal.exists():  # with no pause, as the guard ends a moment later
        assert time.monotonic() < deadline_s
    holder = claim(package, run.state)
    assert holder is not None
    os.close(holder)


@pytest.mark.parametrize("seed", range(int(os.environ.get("WATTPACE_KILLS", "12"))))
def test_sigkill_at_a_random_moment_leaves_nothing(start, seed):
    rng = random.Random(seed)
    run = start("--cap=60W", "--seed", seed, script="sleep 0.3")
    guard = Process.of(eventually(run.guard_pid))
    time.sleep(rng.uniform(0, 0.1 if seed % 3 == 0 else 0.8))
    (os.killpg if seed % 2 else os.kill)(run.pid, signal.SIGKILL)
    run.finish()
    eventually(lambda: not guard.is_running())
    assert run.left_nothing()


@pytest.mark.parametrize("by_next_run", [False, True])
def test_when_everything_is_killed_restore_or_the_next_run_does_it(start, wattpace, by_next_run):
    run = start("--cap=60W")
    run.wait_for_rows(2)
    kill_everything(run)
    assert not run.left_nothing()
    if by_next_run:
        assert start("--cap=60W").finish() == 0
    else:
        assert wattpace("restore", "--root=root", "--state-dir=state").returncode == 0
    assert run.left_nothing()
