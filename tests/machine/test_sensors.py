import os
import time
from contextlib import closing

import pytest

from tests.machine.emulator import RANGE_UJ, put, put_zone
from wattpace.errors import InputError, MachineError
from wattpace.machine import sysfs
from wattpace.machine.grant import Grant
from wattpace.machine.sensors import choice, counters
from wattpace.machine.sensors.choice import SensorOptions, first_reading, open_sensor
from wattpace.machine.sensors.counters import ModelSensor
from wattpace.machine.sensors.polled import PolledSensor
from wattpace.machine.topology import Topology


@pytest.fixture
def sensor(tmp_path):
    def sensor(*specs, cpus=(0, 1)):
        grant = Grant(tmp_path, Topology({0: [(0,)], 1: [(1,)]}), frozenset(cpus))
        return open_sensor(SensorOptions(specs, interval_s=0.1), grant)

    return sensor


@pytest.fixture
def one_second_later(monkeypatch):
    """Add joules to counters and a second to the counters' clock."""

    class Clock:
        now_s = 0.0
        monotonic = staticmethod(lambda: Clock.now_s)
        sleep = staticmethod(time.sleep)

    def advance(joules):
        Clock.now_s += 1
        for file, amount in joules.items():
            sysfs.write(file, (sysfs.read_int(file) + amount * 10**6) % RANGE_UJ)

    monkeypatch.setattr(counters, "time", Clock)
    return advance


def test_rapl_counts_each_watt_once_across_a_wrap(tmp_path, sensor, one_second_later):
    zones = {
        "intel-rapl:0": ("package-0-die-0", 30),
        "intel-rapl:0:0": ("core", 20),
        "intel-rapl:0:1": ("dram", 4),
        "intel-rapl:1": ("psys", 200),
        "intel-rapl:2": ("package-0-die-1", 31),
        "intel-rapl:a": ("package-1", 50),
        "intel-rapl:a:0": ("dram", 5),
        "intel-rapl-mmio:0": ("package-0", 61),
    }
    joules = {
        put_zone(tmp_path, zone, name, RANGE_UJ - 1) / "energy_uj": watts
        for zone, (name, watts) in zones.items()
    }
    sensors = [sensor(), sensor("rapl:psys"), sensor(cpus=[1]), sensor("rapl:all", cpus=[1])]
    one_second_later(joules)
    assert [each.sample().watts for each in sensors] == [120, 200, 55, 120]


@pytest.mark.parametrize("fault", ["stopped", "reset", "gone", "garbled"])
def test_one_faulty_zone_makes_the_sum_unknown(tmp_path, sensor, one_second_later, fault):
    good, bad = (put_zone(tmp_path, f"intel-rapl:{n}", f"package-{n}") / "energy_uj" for n in "01")
    rapl = sensor()
    one_second_later({good: 40, bad: 40})
    assert rapl.sample().watts == 80
    one_second_later({good: 40})
    if fault == "gone":
        bad.unlink()
    elif fault != "stopped":
        bad.write_text("5\n" if fault == "reset" else "x\n")
    assert rapl.sample().watts is None


def test_hwmon_picks_one_channel_and_prefers_the_whole_machine(tmp_path, sensor):
    hwmon = tmp_path / "sys/class/hwmon"
    put(hwmon / "hwmon0", name="amdgpu", power1_input=4_000_000, power1_average=3_000_000)
    put(hwmon / "hwmon0", power2_average=5_000_000, power2_label="fastPPT", power1_cap=9)
    put(hwmon / "hwmon1/device", name="power_meter", power1_average=180_000_000)
    for specs, watts in ([], 180), (["hwmon:amdgpu"], 4), (["hwmon:amdgpu/fastPPT"], 5):
        with closing(sensor(*specs)) as meter:
            assert first_reading(meter) == watts
    with pytest.raises(InputError, match="hwmon:hwmon1/power1"):
        sensor("hwmon:nct")


def test_hwmon_energy_counter(tmp_path, sensor, one_second_later):
    put(tmp_path / "sys/class/hwmon/hwmon1", name="i915", energy1_input=7, power1_max=55_000_000)
    meter = sensor("hwmon")
    one_second_later({tmp_path / "sys/class/hwmon/hwmon1/energy1_input": 17})
    assert meter.sample().watts == 17


@pytest.mark.parametrize(
    "command", ["echo 0", "echo nan", "echo -5", "echo 4294967", "echo 50; exit 1", "echo 1,500"]
)
def test_a_bad_reading_is_never_a_number(sensor, command, monkeypatch):
    monkeypatch.setattr(choice, "_PATIENCE_S", 0)
    both = sensor(f"command:echo 20+command:{command}")
    with closing(both), pytest.raises(MachineError, match="cannot be used"):
        first_reading(both)


def test_commands_are_summed_and_may_hold_a_plus(sensor):
    with closing(sensor("command:echo $((20+1))+command:echo 1.2kW")) as both:
        assert first_reading(both) == 1221


def test_a_repeat_from_a_slow_meter_is_not_a_new_sample():
    readings = [100.0]
    meter = PolledSensor(
        lambda: readings[-1], name="bmc", covers="", period_s=0.01, lag_s=2, refresh_s=60
    )
    with closing(meter):
        first_reading(meter)
        first = meter.sample()
        time.sleep(0.05)
        assert meter.sample() == first
        changed_s = time.monotonic()
        readings.append(90.0)
        first_reading(meter, below_w=95)
        assert first.since_s < meter.sample().since_s < changed_s - 1.9


def test_the_model_follows_the_busy_share(tmp_path, one_second_later):
    stat = tmp_path / "stat"
    stat.write_text("cpu 0 0 0 1000 0 0 0\n")
    model = ModelSensor(20, 120, stat)
    half_idle = os.cpu_count() * os.sysconf("SC_CLK_TCK") // 2
    stat.write_text(f"cpu 0 0 0 {990 + half_idle} 10 0 0\n")
    one_second_later({})
    assert (model.sample().watts, model.estimated) == (70, True)


@pytest.mark.parametrize("spec", ["watts", "model", "rapl+rapl:psys", "rapl:core", "redfish"])
def test_a_wrong_sensor_is_refused(sensor, spec):
    with pytest.raises(InputError, match="--sensor"):
        sensor(spec)
