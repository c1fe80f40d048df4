import pytest

from tests.governor.runs import Run
from tests.machine.emulator import Server


@pytest.fixture
def server(tmp_path):
    """An emulated machine that ignores its RAPL limit, so that the tuner must hold the cap."""
    with Server(tmp_path / "root", obeys_limits=False).powered() as server:
        server.as_found = server.knob_files()
        yield server


@pytest.fixture
def start(server, tmp_path):
    """Start `wattpace run` on the emulated machine. Whatever is left of it is ended afterwards."""
    runs = []

    def start(*options, **keywords):
        runs.append(Run(server, tmp_path, len(runs), options, **keywords))
        return runs[-1]

    yield start
    for run in runs:
        run.clean_up()
