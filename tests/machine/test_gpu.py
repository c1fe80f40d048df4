"""Against a fake that raises the real binding's errors where NVML's reference says it would."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml
import pytest

from tests.machine.emulator import Server, put
from wattpace.errors import InputError, MachineError
from wattpace.machine import gpu
from wattpace.machine.grant import Grant
from wattpace.machine.knobs.take import take_controls
from wattpace.machine.sensors import counters
from wattpace.machine.sensors.choice import SensorOptions, first_reading, open_sensor
from wattpace.machine.topology import Topology


def fail(code):
    raise pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{code}"))


@dataclass
class Device:
    uuid: str
    name: str = "Fake 100"
    usage_mw: int = 120_000
    limit_mw: int = 250_000
    energy_mj: int | None = None
    clocks: dict = field(default_factory=dict)
    is_root: bool = True
    is_lost: bool = False

    def set_limit(self, limit_mw):
        if not self.is_root:
            fail("NO_PERMISSION")
        self.limit_mw = limit_mw if 100_000 <= limit_mw <= 300_000 else fail("INVALID_ARGUMENT")


@pytest.fixture
def devices(monkeypatch):
    devices = [Device("GPU-aaaa"), Device("GPU-bbbb", usage_mw=70_500)]
    by_device = {
        "GetUUID": lambda d: d.uuid,
        "GetName": lambda d: os.fsencode(d.name).decode(),
        "GetPowerUsage": lambda d: d.usage_mw or fail("NOT_SUPPORTED"),
        "GetTotalEnergyConsumption": lambda d: d.energy_mj or fail("NOT_SUPPORTED"),
        "GetPowerManagementLimit": lambda d: d.limit_mw,
        "GetPowerManagementLimitConstraints": lambda d: [100_000, 300_000],
        "SetPowerManagementLimit": Device.set_limit,
        "GetSupportedMemoryClocks": lambda d: [1593, 405],
        "GetSupportedGraphicsClocks": lambda d, memory_mhz: [1410, 900, 210],
        "SetGpuLockedClocks": lambda d, *range_mhz: d.clocks.update(gpu=range_mhz),
        "ResetGpuLockedClocks": lambda d: d.clocks.pop("gpu", None),
        "SetMemoryLockedClocks": lambda d, *range_mhz: fail("NOT_SUPPORTED"),
        "ResetMemoryLockedClocks": lambda d: fail("NOT_SUPPORTED"),
    }
    functions = {
        name: lambda d, *rest, call=call: fail("GPU_IS_LOST") if d.is_lost else call(d, *rest)
        for name, call in by_device.items()
    } | {
        "GetCount": devices.__len__,
        "GetHandleByIndex": lambda index: devices[index] or fail("NO_PERMISSION"),
        "GetHandleByUUID": lambda uuid: next(d for d in devices if d and d.uuid == uuid),
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", function)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    yield devices
    gpu._nvml.cache_clear()
    gpu._handle.cache_clear()


@pytest.fixture
def grant(tmp_path):
    return Grant(tmp_path, Topology({}), frozenset([0]))


@pytest.fixture
def take(grant, tmp_path):
    def take(names, notes):
        gpus = gpu.job_gpus({"CUDA_VISIBLE_DEVICES": "0"})
        return take_controls(grant, tmp_path / "state", notes.append, names=names, gpus=gpus)

    return take


def meter(grant, **environment):
    return open_sensor(SensorOptions(["nvml"], environment=environment), grant)


@pytest.mark.parametrize(
    ("visible", "watts"),
    [("0,1", 190.5), ("1", 70.5), ("GPU-b", 70.5), ("0,7,1", 120), ("0,0", 120)],
)
def test_only_the_jobs_gpus_are_counted(devices, grant, visible, watts):
    assert meter(grant, CUDA_VISIBLE_DEVICES=visible).sample().watts == watts


def test_gpus_that_cannot_be_told_or_reached(devices, grant):
    with pytest.raises(MachineError, match="no NVIDIA GPU"):
        meter(grant, CUDA_VISIBLE_DEVICES="")
    devices[1].name = "Fake 200"
    with pytest.raises(InputError, match="UUID"):
        meter(grant, CUDA_VISIBLE_DEVICES="0")
    assert meter(grant, CUDA_VISIBLE_DEVICES="1,0").sample().watts == 190.5
    devices[0] = None
    assert meter(grant).sample().watts == 70.5


def test_the_average_reaches_a_second_back_and_a_lost_gpu_is_unknown(devices, grant):
    sensor = meter(grant)
    assert sensor.sample().since_s <= time.monotonic() - 1
    devices[1].is_lost = True
    assert sensor.sample().watts is None


def test_the_energy_counter_is_preferred_once_it_ticks_and_while_it_does(
    devices, grant, monkeypatch
):
    clock = SimpleNamespace(now_s=0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(counters, "time", clock)
    devices[0].energy_mj = 5000
    sensor = meter(grant, CUDA_VISIBLE_DEVICES="0")
    for clock.now_s, devices[0].energy_mj, watts in [
        (0.125, 90_000, 120),  # the average, as this step began before the window
        (0.25, 115_000, 200),
        (0.375, 115_000, 200),
        (0.5, 190_000, 300),
        (0.625, 1, None),  # the driver was reloaded
        (3, 1, 120),
    ]:
        assert sensor.sample().watts == watts


def test_a_lost_gpu_and_a_garbled_name_stop_no_other(devices, grant):
    devices[0].is_lost, devices[1].name = True, "\udcf8\udc95"
    assert meter(grant, CUDA_VISIBLE_DEVICES="GPU-bbbb").sample().watts == 70.5
    with pytest.raises(InputError, match="UUID"):
        meter(grant, CUDA_VISIBLE_DEVICES="1")
    sensor = default(grant)
    assert (sensor.sample().watts, sensor.covers) == (70.5, "NVIDIA GPU (GPU-bbbb)")
    assert "the CPUs" in sensor.leaves_out
    assert "GPU 0, which NVML cannot reach" in sensor.leaves_out


def default(grant, **environment):
    return open_sensor(SensorOptions(environment=environment), grant)


def put_amd_card(root, number, watts, **files):
    folder = root / f"sys/class/hwmon/hwmon{number}"
    put(folder, name="amdgpu", power1_average=watts * 10**6, **files)
    put(folder / f"device/drm/renderD{128 + number}")
    # ROCm's order is not hwmon's.
    facts = f"simd_count 4\ndrm_render_minor {128 + number}\nunique_id {0xA0 + number}"
    put(root / f"sys/class/kfd/kfd/topology/nodes/{11 - number}", properties=facts)
    return folder


def test_the_default_is_the_packages_and_the_jobs_gpus(devices, grant, tmp_path):
    devices.append(Device("GPU-cccc", usage_mw=0))
    put_amd_card(tmp_path, 0, 200)
    put_amd_card(tmp_path, 1, 9, in1_label="vddnb")  # inside the processor
    with Server(tmp_path).powered():
        sensor = default(grant)
        total_w = first_reading(sensor)
        assert default(grant, CUDA_VISIBLE_DEVICES="").name == "rapl+amdgpu"
    assert [part.name for part in sensor.parts] == ["rapl", "nvml", "nvml", "amdgpu"]
    cpu_w, *gpus_w = (sample.watts for sample in sensor.latest)
    assert (gpus_w, total_w) == ([120, 70.5, 200], pytest.approx(cpu_w + 390.5))
    assert "(GPU-cccc), which does not report" in sensor.leaves_out


def test_gpus_without_a_driver_are_named_as_left_out(grant, tmp_path):
    Server(tmp_path)
    assert "GPU" not in default(grant).leaves_out
    put(tmp_path / "sys/bus/pci/devices/0000:01:00.0", **{"vendor": "0x10de", "class": "0x030200"})
    assert "the NVIDIA GPUs (NVML cannot start" in default(grant).leaves_out


@pytest.mark.parametrize(
    ("environment", "watts"),
    [
        ({}, 700),
        ({"ROCR_VISIBLE_DEVICES": "0"}, 400),
        ({"ROCR_VISIBLE_DEVICES": "GPU-00000000000000a1"}, 200),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, 100),
        ({"HIP_VISIBLE_DEVICES": "7"}, 700),
    ],
)
def test_the_jobs_amd_gpus_or_else_all(grant, tmp_path, environment, watts):
    for number in range(3):
        put_amd_card(tmp_path, number, 100 * 2**number)
    assert default(grant, **environment).sample().watts == watts


def test_an_amd_gpu_that_is_powered_down_draws_nothing(grant, tmp_path):
    put_amd_card(tmp_path, 0, 100)
    card, sensor = put_amd_card(tmp_path, 1, 50), default(grant)
    (card / "power1_average").unlink()
    assert sensor.sample().watts is None
    put(card / "device/power", runtime_status="suspended")
    assert sensor.sample().watts == 100


def test_no_test_can_reach_a_real_driver():
    assert pynvml.nvmlInit.__name__ == "no_driver"
    code = "import pynvml; print(pynvml.nvmlInit.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"no_driver\n"


def test_a_missing_driver_names_the_remedy(devices, grant, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: fail("DRIVER_NOT_LOADED"))
    gpu._nvml.cache_clear()
    with pytest.raises(MachineError, match="driver"):
        meter(grant)


def test_named_knobs_are_written_below_the_limit_found_and_put_back(devices, take):
    with take(["gpu_watts", "gpu_mhz"], []) as controls:
        assert controls.knobs["gpu_watts"][-1] == 250
        controls.apply({"gpu_watts": 100, "gpu_mhz": 900})
        assert (devices[0].limit_mw, devices[0].clocks) == (100_000, {"gpu": (210, 900)})
        assert devices[1].limit_mw == 250_000
    assert (devices[0].limit_mw, devices[0].clocks) == (250_000, {})


@pytest.mark.parametrize(
    ("knob", "words"), [("gpu_watts", "root"), ("gpu_memory_mhz", r"refuses it \(Not Supported")]
)
def test_a_named_knob_that_is_dead_is_refused_and_leaves_no_journal(
    devices, take, tmp_path, knob, words
):
    devices[0].is_root = False
    with pytest.raises(MachineError, match=f"{knob}, but .*{words}"), take([knob], []):
        pass
    assert not list((tmp_path / "state").glob("*/*"))
