import os
import subprocess
from pathlib import Path

import pytest

from tests.machine.emulator import HOST_CPUS
from tests.operate.services import Service
from wattpace.machine import cgroup


@pytest.fixture
def launch(tmp_path):
    """Start a wattpace command in the background. It is ended afterwards, and its holds too."""
    services = []

    def launch(*arguments, state="state"):
        services.append(Service(tmp_path, len(services), arguments, state))
        return services[-1]

    yield launch
    for service in services:
        service.clean_up()


class Burner:
    """A running process in a cgroup, as an administrator would have made it."""

    def __init__(self):
        self.group = cgroup.Cgroup.of_process().child(f"test-{os.getpid()}")
        self.folder = self.group.folders["cpu"]
        self.start()

    def start(self):
        self.group.make(HOST_CPUS)
        self.quota_file = Path(*self.group.quota_writes(None))
        self.process = subprocess.Popen(["sh", "-c", "while :; do :; done"])
        self.group.add(self.process.pid)

    def stop(self):
        self.process.kill()
        self.process.wait()
        for folder in set(self.group.folders.values()):
            if folder.exists():
                cgroup.remove(folder)

    def limit(self, cpus):
        self.quota_file.write_text(*self.group.quota_writes(cpus).values())

    @property
    def quota_cpus(self):
        return self.group.granted_cpus()


@pytest.fixture
def burner():
    if "cpu" not in cgroup.Cgroup.of_process().child("").folders:
        pytest.skip("no cgroup may be made here")
    burner = Burner()
    yield burner
    burner.stop()
