"""Against a fake that raises the real binding's errors where NVML's reference says it would."""

import time
from dataclasses import dataclass, field

import pytest

from wattpace.errors import InputError, MachineError
from wattpace.machine import gpu
from wattpace.machine.grant import Grant
from wattpace.machine.knobs.controls import take_controls
from wattpace.machine.sensors.choice import SensorOptions, open_sensor
from wattpace.machine.topology import Topology

pynvml = pytest.importorskip("pynvml")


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
        "GetName": lambda d: d.name,
        "GetPowerUsage": lambda d: d.usage_mw,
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
    devices[0] = None
    assert meter(grant).sample().watts == 70.5


def test_the_average_reaches_a_second_back_and_a_lost_gpu_is_unknown(devices, grant):
    sensor = meter(grant)
    assert sensor.sample().since_s <= time.monotonic() - 1
    devices[1].is_lost = True
    assert sensor.sample().watts is None


def test_the_energy_counter_is_preferred_and_a_driver_reload_is_unknown(devices, grant):
    devices[0].energy_mj = 5000
    opened_s = time.monotonic()
    sensor = meter(grant, CUDA_VISIBLE_DEVICES="0")
    time.sleep(0.01)
    devices[0].energy_mj += 1000
    watts, since_s = sensor.sample()
    assert 0 < watts <= 100
    assert since_s >= opened_s
    devices[0].energy_mj = 1
    assert sensor.sample().watts is None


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


def test_refused_writes_are_reported_and_leave_no_journal(devices, take, tmp_path):
    devices[0].is_root, notes = False, []
    with take(["gpu_watts", "gpu_memory_mhz"], notes) as controls:
        controls.apply(controls.floor)
    assert [note.split()[0] for note in notes] == ["gpu_watts", "gpu_memory_mhz"]
    assert not list((tmp_path / "state").glob("*/*"))
