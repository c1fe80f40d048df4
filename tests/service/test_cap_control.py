import math
import socket
import time
from contextlib import closing

import pytest

from wattpace.errors import InputError, MachineError
from wattpace.governor.cap_control import CapControl, change_caps


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path may be only 107 bytes long
    return type(tmp_path)("control.sock")


def sleep_until(deadline_s):
    time.sleep(max(deadline_s - time.monotonic(), 0))
    return True


def test_a_sprint_ends_by_the_governors_own_clock(path):
    with closing(CapControl(path, 80)) as control:
        heeded = []
        wait = control.waiting(sleep_until, lambda *caps: heeded.append(caps))
        until_s = time.monotonic() + 1.5
        change_caps(path, sprint=(120, until_s))
        wait(time.monotonic() + 0.05)
        wait(time.monotonic() + 5)
        assert heeded == [(120, 80), (80, 80)]
        assert 0 <= time.monotonic() - until_s < 2


def test_a_new_standing_cap_ends_a_sprint(path):
    with closing(CapControl(path, 80)):
        change_caps(path, sprint=(120, time.monotonic() + 60))
        assert change_caps(path).at(time.monotonic()) == 120
        assert change_caps(path, standing_w=70).at(time.monotonic()) == 70


@pytest.mark.parametrize(
    "change",
    [
        {"standing_w": 0},
        {"standing_w": math.nan},
        {"sprint": (120, math.inf)},
        {"sprint": ("x", 0)},
    ],
)
def test_a_bad_request_changes_nothing(path, change):
    with closing(CapControl(path, 80)):
        with pytest.raises(InputError):
            change_caps(path, **change)
        assert change_caps(path).at(time.monotonic()) == 80


def test_the_socket_is_private_has_one_owner_and_outlives_no_governor(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with closing(CapControl(path, 80)):
        assert path.stat().st_mode & 0o777 == 0o660
        with pytest.raises(InputError, match="already in use"):
            CapControl(path, 90)
    with pytest.raises(MachineError, match="no governor answers"):
        change_caps(path)
    path.write_text("kept")
    with pytest.raises(InputError):
        CapControl(path, 80)
    assert path.read_text() == "kept"
