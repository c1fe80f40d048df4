"""NVIDIA GPUs through NVML. Its errors are translated here and nowhere else."""

import errno
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from wattpace.errors import InputError, MachineError, needs_extra
from wattpace.machine.knobs.knob import Knob, Writes, spread

PREFIX = "nvml:"
GPU_KNOBS = ("gpu_watts", "gpu_mhz", "gpu_memory_mhz")
_LOCKED_CLOCKS = {"gpu_mhz": "GpuLockedClocks", "gpu_memory_mhz": "MemoryLockedClocks"}
_GET_LIMIT = "GetPowerManagementLimit"
_STEPS = 10


@cache
def _nvml() -> Any:
    with needs_extra("gpu"):
        import pynvml
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise MachineError(f"NVML cannot start ({error}): install NVIDIA's driver") from error
    return pynvml


def _call(function: str, *arguments: object) -> Any:
    nvml = _nvml()
    try:
        return getattr(nvml, f"nvmlDevice{function}")(*arguments)
    except nvml.NVMLError as error:
        code = errno.EACCES if error.value == nvml.NVML_ERROR_NO_PERMISSION else errno.EIO
        raise OSError(code, str(error)) from error


@dataclass(frozen=True)
class Gpu:
    """One GPU, named by the UUID because indices can change."""

    uuid: str

    def call(self, function: str, *arguments: object) -> Any:
        """Call `nvmlDevice<function>` for this GPU, or raise OSError."""
        return _call(function, _handle(self.uuid), *arguments)

    def query(self, function: str, *arguments: object) -> Any:
        """The same, but None on any error: every call may be unsupported on some GPU."""
        try:
            return self.call(function, *arguments)
        except OSError:
            return None


@cache
def _handle(uuid: str) -> object:
    return _call("GetHandleByUUID", uuid)


def job_gpus(environment: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that CUDA would give a job with this environment."""
    present = []
    try:
        for index in range(_call("GetCount")):
            with suppress(PermissionError):  # a scheduler has kept this one from us
                present.append(Gpu(_call("GetUUID", _call("GetHandleByIndex", index))))
    except OSError as error:
        raise MachineError(f"NVML cannot list the GPUs ({error.strerror})") from error
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    chosen = present if visible is None else _visible(present, visible, environment)
    if not chosen:
        raise MachineError("the job has no NVIDIA GPU: check CUDA_VISIBLE_DEVICES and nvidia-smi")
    return chosen


def _visible(present: Sequence[Gpu], visible: str, environment: Mapping[str, str]) -> list[Gpu]:
    # NVML counts in bus order. CUDA puts the fastest first, which differs only among unlike GPUs.
    in_bus_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    indices_agree = in_bus_order or len({gpu.query("GetName") for gpu in present}) <= 1
    chosen: list[Gpu] = []
    for name in map(str.strip, visible.split(",")):
        if name.startswith("MIG-") or (name.isdigit() and not indices_agree):
            raise InputError(
                f"CUDA_VISIBLE_DEVICES holds {name!r}, which does not tell which whole GPU is "
                "meant: list GPU UUIDs from `nvidia-smi -L`"
            )
        matches = [
            gpu
            for index, gpu in enumerate(present)
            if name == str(index) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
        ]
        if len(matches) != 1:
            break  # CUDA too ignores everything from the first name that it cannot place
        chosen += matches
    return list(dict.fromkeys(chosen))


def gpu_knob(name: str, gpus: Sequence[Gpu]) -> Knob:
    """One of `GPU_KNOBS` over these GPUs."""
    try:
        choices = {f"{PREFIX}{gpu.uuid}/{name}": _choices(name, gpu) for gpu in gpus}
    except OSError as error:
        raise MachineError(
            f"--knobs names {name}, which this GPU lacks ({error.strerror}): leave it out"
        ) from error
    scale = 1000 if name == "gpu_watts" else 1

    def writes(value: float) -> Writes:
        return {
            target: str(max((c for c in own if c <= round(value * scale)), default=min(own)))
            for target, own in choices.items()
        }

    ladder = spread((choice for own in choices.values() for choice in own), _STEPS)
    return Knob(name, [choice / scale for choice in ladder], writes)


def _choices(name: str, gpu: Gpu) -> list[int]:
    if name == "gpu_watts":
        lowest_mw, _ = gpu.call("GetPowerManagementLimitConstraints")
        found_mw = gpu.call(_GET_LIMIT)
        return [*range(lowest_mw, found_mw, 5000), found_mw]
    memory_mhz = list(gpu.call("GetSupportedMemoryClocks"))
    if name == "gpu_memory_mhz":
        return memory_mhz
    return list(gpu.call("GetSupportedGraphicsClocks", max(memory_mhz)))


def is_write_only(target: str) -> bool:
    """NVML cannot tell whether clocks are locked. They are taken to be found unlocked."""
    return target.startswith(PREFIX) and _parse(target)[1] in _LOCKED_CLOCKS


def read_control(target: str) -> str | None:
    """A control's value, or None where it cannot be read."""
    with suppress(MachineError):
        limit_mw = None if is_write_only(target) else _parse(target)[0].query(_GET_LIMIT)
        return None if limit_mw is None else str(limit_mw)
    return None


def write_control(target: str, value: str) -> None:
    """Write a control, or raise OSError. An empty value unlocks a clock."""
    gpu, name = _parse(target)
    try:
        if name == "gpu_watts":
            gpu.call("SetPowerManagementLimit", int(value))
        elif value:
            gpu.call(f"Set{_LOCKED_CLOCKS[name]}", min(_choices(name, gpu)), int(value))
        else:
            gpu.call(f"Reset{_LOCKED_CLOCKS[name]}")
    except MachineError as error:
        raise OSError(errno.ENODEV, str(error)) from error


def _parse(target: str) -> tuple[Gpu, str]:
    uuid, _, name = target.removeprefix(PREFIX).partition("/")
    return Gpu(uuid), name


def gpus_for(knob_names: Collection[str], environment: Mapping[str, str]) -> list[Gpu]:
    """The job's GPUs if any of these knobs is a GPU's, or else none."""
    return job_gpus(environment) if set(knob_names) & set(GPU_KNOBS) else []
