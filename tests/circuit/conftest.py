import pytest

from tests.circuit.lab import Lab, can_make_groups
from tests.operate.conftest import launch  # noqa: F401


@pytest.fixture
def lab(tmp_path):
    if not can_make_groups():
        pytest.skip("no cgroup may be made here")
    with Lab(tmp_path) as lab:
        yield lab
