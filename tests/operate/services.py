"""Real wattpace processes in the background, and emulated machines for them to govern."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from tests.governor.runs import eventually
from tests.machine.emulator import DRAM_W, HOST_CPUS, Server
from wattpace.files.state import StateFolder
from wattpace.machine.restore.undo import release_holds, restore_dead_runs
from wattpace.operate.monitor import running_governors

MODEL = ["--sensor", "model", "--idle", "20W", "--peak", "120W"]


class BusyServer(Server):
    """Every CPU is busy, unless `share` says otherwise: 33 W to 106 W, by the frequencies."""

    def __init__(self, root, *, obeys_limits=False, share=lambda: 1.0):
        super().__init__(root, obeys_limits=obeys_limits)
        self.share, self.as_found = share, self.knob_files()

    def job_cpus(self):
        return dict.fromkeys(HOST_CPUS, self.share())

    @property
    def watts(self):
        return self.package_watts(0, self.job_cpus()) + DRAM_W

    @property
    def is_restored(self):
        return self.knob_files() == self.as_found


def true_totals_w(machines, seconds):
    totals_w = []
    for _ in range(round(seconds / 0.02)):
        totals_w.append(sum(machine.watts for machine in machines))
        time.sleep(0.02)
    return totals_w


class Service:
    def __init__(self, folder, number, arguments, state, python=None):
        self.state, self._log = folder / state, folder / f"log{number}"
        arguments = [*map(str, arguments)]
        self._root = Path(
            arguments[arguments.index("--root") + 1] if "--root" in arguments else "/"
        )
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SUDO_")}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [python or sys.executable, "-m", "wattpace", *arguments],
                cwd=folder,
                stdin=subprocess.PIPE,
                stderr=log,
                env=environment | {"WATTPACE_STATE_DIR": str(self.state)},
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text()

    def says(self, pattern):
        def search():
            has_ended, match = self.process.poll() is not None, re.search(pattern, self.log)
            assert match or not has_ended, self.log
            return match

        return eventually(search)

    def url(self):
        return self.says(r"https?://[\d.:]+(?=[ /])")[0]

    def shows(self, condition=lambda now: True):
        """The first snapshot that meets the condition."""

        def look():
            assert self.process.poll() is None, self.log
            return next(filter(condition, running_governors(self.state)), None)

        return eventually(look)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.finish()

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(60)

    def clean_up(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.finish()
        with closing(StateFolder.open(self.state, "journal")) as folder:
            release_holds(folder, self._root)
            restore_dead_runs(folder, self._root, print)
