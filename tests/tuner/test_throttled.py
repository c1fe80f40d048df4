import numpy as np
import pytest

from tests.tuner.systems import SERVER, drive, server
from wattpace import Tuner
from wattpace.errors import InputError
from wattpace.tuner import Status

TOP = {name: values[-1] for name, values in SERVER.items()}
IDLE = 25.0


def through_throttle(work, watts, cap, idle=IDLE):
    """Work, watts and duty behind an ideal throttle."""
    duty = min(1, (cap - idle) / (watts - idle))
    return duty * work, idle + duty * (watts - idle), duty


def drive_throttled(tuner, system, readings, *, idle=IDLE, tells_duty=True, noise=0.01, seed=0):
    rng, settings, works = np.random.default_rng(seed), [], []
    for _ in range(readings):
        settings.append(tuner.ask())
        work, watts, duty = through_throttle(*system(**settings[-1]), tuner.cap, idle)
        works.append(work)
        noisy = work * rng.lognormal(0, 2 * noise), watts * rng.lognormal(0, noise)
        tuner.tell(*noisy, duty=duty if tells_duty else None)
    return settings, np.array(works)


def test_gets_more_through_the_throttle_than_the_top_setting():
    tuner = Tuner(SERVER, cap=80, throttled=True, idle=IDLE)
    settings, works = drive_throttled(tuner, server, 60)
    assert settings[0] == TOP
    assert works[-20:].mean() > 1.2 * works[0]
    assert tuner.status is Status.OK


def test_a_missing_reading_keeps_the_setting_and_a_high_one_is_no_fault():
    tuner = Tuner(SERVER, cap=80, throttled=True, idle=IDLE)
    drive_throttled(tuner, server, 20)
    running = tuner.ask()
    tuner.tell(1.0, None, duty=0.5)
    assert (tuner.ask(), tuner.status) == (running, Status.NO_READING)
    for _ in range(10):
        tuner.tell(1.0, 200.0, duty=0.0)
        assert tuner.status is Status.OK


def test_neither_kind_of_tuner_takes_up_the_others_memory():
    plain, throttled = Tuner(SERVER, 80), Tuner(SERVER, 80, throttled=True)
    drive(plain, server, 20)
    drive_throttled(throttled, server, 20)
    assert Tuner(SERVER, 80, memory=plain.memory()).remembered
    assert not Tuner(SERVER, 80, memory=throttled.memory()).remembered
    assert not Tuner(SERVER, 80, throttled=True, memory=plain.memory()).remembered


@pytest.mark.parametrize(
    ("arguments", "duty", "message"),
    [
        ({"throttled": True, "policy": "scope"}, None, "answers for the cap itself"),
        ({"throttled": True, "idle": -1}, None, "idle is -1"),
        ({"throttled": True}, 70, "duty is 70: give 0 to 1"),
        ({"idle": 17}, None, "give throttled=True"),
        ({}, 0.5, "give throttled=True"),
    ],
)
def test_bad_arguments_are_named(arguments, duty, message):
    with pytest.raises(InputError, match=message):
        Tuner(SERVER, 80, **arguments).tell(1, 50, duty)
