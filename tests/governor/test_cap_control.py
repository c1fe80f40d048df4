import math
import socket
import time
from contextlib import closing

import pytest

from wattpace.errors import InputError, MachineError
from wattpace.governor.cap import Cap
from wattpace.governor.cap_control import CapControl, change_caps
from wattpace.governor.schedule import Schedule


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path may be only 107 bytes long
    return type(tmp_path)("control.sock")


def test_a_sprint_ends_by_the_governors_own_clock(path):
    with closing(CapControl(path, cap := Cap.constant(80))):
        until_s = time.monotonic() + 0.5
        change_caps(path, sprint=(120, until_s))
        assert (cap.now_w(), cap.lasting_w()) == (120, 80)
        time.sleep(max(until_s - time.monotonic(), 0))
        assert cap.now_w() == 80


def test_a_lower_cap_may_hold_for_hours_and_is_what_the_guard_would_keep(path):
    with closing(CapControl(path, cap := Cap.constant(200))):
        change_caps(path, sprint=(100, time.monotonic() + 4 * 3600))
        assert (cap.now_w(), cap.lasting_w()) == (100, 100)


def test_a_look_at_the_cap_never_undoes_the_schedules_change():
    class Turning(Schedule):
        period = ("night", 120.0)

        def at(self, now):
            return self.period

    cap = Cap(Turning(()))
    Turning.period = ("day", 60.0)
    assert cap.change({}).standing_w == cap.now_w() == 60


def test_a_new_standing_cap_ends_a_sprint(path):
    with closing(CapControl(path, Cap.constant(80))):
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
    with closing(CapControl(path, Cap.constant(80))):
        with pytest.raises(InputError):
            change_caps(path, **change)
        assert change_caps(path).at(time.monotonic()) == 80


def test_the_socket_is_private_has_one_owner_and_outlives_no_governor(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with closing(CapControl(path, Cap.constant(80))):
        assert path.stat().st_mode & 0o777 == 0o660
        with pytest.raises(InputError, match="already in use"):
            CapControl(path, Cap.constant(90))
    with pytest.raises(MachineError, match="no governor answers"):
        change_caps(path)
    path.write_text("kept")
    with pytest.raises(InputError):
        CapControl(path, Cap.constant(80))
    assert path.read_text() == "kept"
