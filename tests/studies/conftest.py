import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]


@contextmanager
def _dask(role, *arguments, folder):
    command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *map(str, arguments)]
    command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A real scheduler on loopback with two worker processes, and `add_worker()` for more."""
    folder = tmp_path_factory.mktemp("dask")
    contact = folder / "scheduler.json"
    with ExitStack() as stack:

        def add_worker():
            options = ["--scheduler-file", contact, "--no-nanny", "--nthreads", 1]
            return stack.enter_context(_dask("worker", *options, folder=folder))

        options = ["--port", 0, "--scheduler-file", contact]
        scheduler = stack.enter_context(_dask("scheduler", *options, folder=folder))
        workers = [add_worker(), add_worker()]
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(contact.read_text())["address"]
        yield SimpleNamespace(address=address, workers=workers, add_worker=add_worker)
