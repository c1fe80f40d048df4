"""A real `wattpace run` process, and ways to watch it."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from wattpace.machine import sysfs
from wattpace.machine.cgroup import Cgroup
from wattpace.machine.processes import Process, children

# A shell starts background commands with Ctrl-C ignored, which every run would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

WAITS_FOR_INPUT = "exec cat"
BURNS_UNTIL_INPUT_ENDS = "burn() { while :; do :; done; }; burn & a=$!; burn & cat; kill $a $!"

needs_quota = pytest.mark.skipif(
    "cpu" not in Cgroup.of_process().child("").folders, reason="no cgroup may be made here"
)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def eventually(condition, timeout_s=30):
    """The condition's first true value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.01)
    return value


class Run:
    def __init__(self, server, folder, number, options, script=WAITS_FOR_INPUT, prefix=(), env=()):
        self.server, self.state, self.out = server, folder / "state", folder / f"out{number}"
        server.job_pid_file.write_text("")
        server.job_pid_file.chmod(0o666)
        places = ["--root", server.root, "--state-dir", self.state, "--out", self.out]
        job = ["sh", "-c", f"echo $$ 2>&- > {server.job_pid_file}; {script}"]
        wattpace = [sys.executable, "-m", "wattpace", "run", "--interval=0.1"]
        self.process = subprocess.Popen(
            [*prefix, *wattpace, *map(str, [*places, *options]), "--", *job],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={k: v for k, v in os.environ.items() if not k.startswith("SUDO_")} | dict(env),
            start_new_session=True,
        )
        self.pid = self.process.pid

    def job(self):
        return Process.of(eventually(lambda: sysfs.read_int(self.server.job_pid_file)))

    def guard_pid(self):
        with suppress(ProcessLookupError):
            return next((p for p in children(self.pid, self.pid) if os.getsid(p) == p), None)

    def rows(self):
        table = self.out / "seconds.csv"
        return list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []

    def wait_for_rows(self, count):
        eventually(lambda: len(self.rows()) >= count)

    def finish(self):
        """Close the job's input, and return the exit status."""
        self.stdout, self.stderr = self.process.communicate(timeout=60)
        return self.process.returncode

    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    def left_nothing(self):
        parents = Cgroup.of_process().folders.values()
        cgroups = [path for p in parents for path in Path(p).glob(f"wattpace-{self.pid}-*")]
        journals = list(self.state.glob("journal-*/*.json"))
        return not cgroups and not journals and self.server.knob_files() == self.server.as_found

    def clean_up(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        if not self.process.stdout.closed:
            self.process.communicate()
