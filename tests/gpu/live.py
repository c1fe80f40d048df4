"""The real command line and real processes on an emulated GPU server."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.governor.powered import Powered
from tests.gpu.driver.pynvml import Files
from tests.gpu.emulator import STEP_S, Box
from wattpace.machine import sysfs
from wattpace.machine.processes import read_status

DRIVER = Path(__file__).parent / "driver"
_LOOK_S = 0.004


class Live(Powered):
    """Use it as a context. The GPUs work while the job's process exists and is not stopped."""

    def __init__(self, folder, gpus, **box_options):
        self.folder = Path(folder)
        (self.folder / "board").mkdir()
        self.box = Box(gpus, Files(self.folder / "board"), self.folder / "root", **box_options)
        self.environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("CUDA", "SUDO"))
        }
        path = filter(None, [str(DRIVER), os.environ.get("PYTHONPATH")])
        self.environment["PYTHONPATH"] = os.pathsep.join(path)
        self.environment["EMULATED_GPUS"] = str(self.folder / "board")
        self.began_s = self.job_pid = None
        super().__init__(self._power)

    def start(self, command, *words):
        places = [f"--root={self.folder}/root", f"--state-dir={self.folder}/state"]
        with (self.folder / "said").open("w") as said:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "wattpace", command, *places, *map(str, words)],
                env=self.environment,
                cwd=self.folder,
                stderr=said,
                start_new_session=True,
            )

    def run(self, *options, seconds):
        """Start a job of so many seconds, and return when it has begun."""
        job = f"echo $$ > pid; exec sleep {seconds}"
        self.start("run", "--out=out", *options, "--", "sh", "-c", job)
        self.until(lambda: self.began_s or self.process.poll() is not None)

    def until(self, condition, at_most_s=20):
        deadline_s = time.monotonic() + at_most_s
        while not condition():
            assert time.monotonic() < deadline_s, self.said
            time.sleep(0.02)

    @property
    def said(self):
        return (self.folder / "said").read_text()

    def summary(self):
        assert self.process.wait(timeout=120) == 0, self.said
        return json.loads((self.folder / "out/summary.json").read_text())

    def _power(self):
        box, before_s, looks = self.box, time.monotonic(), []
        while not self._stop.wait(_LOOK_S):
            self.job_pid = self.job_pid or sysfs.read_int(self.folder / "pid")
            status = self.job_pid and read_status(self.job_pid)
            is_alive = bool(status) and not status.has_ended
            looks.append(is_alive and not status.is_stopped)
            self.began_s = self.began_s or (box.now_s if is_alive else None)
            if (now_s := time.monotonic()) - before_s >= STEP_S / 2:
                job_s = box.now_s - self.began_s if is_alive else None
                box.advance(now_s - before_s, job_s, sum(looks) / len(looks))
                box.publish()
                before_s, looks = now_s, []
