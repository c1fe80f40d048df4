import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def captures(reference_data):
    return json.loads((reference_data / "machines/index.json").read_text())


@pytest.fixture(scope="session")
def unpack(reference_data, tmp_path_factory):
    """Unpack captured trees over one another, and return the root."""

    def unpack(*names):
        root = tmp_path_factory.mktemp("capture")
        for name in names:
            archive = reference_data / f"machines/{name}.tar.gz"
            subprocess.run(["tar", "xzf", archive, "-C", root], check=True)
        return root

    return unpack
