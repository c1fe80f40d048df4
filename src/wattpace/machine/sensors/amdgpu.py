"""The watts of AMD GPUs, through the amdgpu driver's hwmon files."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wattpace.machine import sysfs
from wattpace.machine.sensors.base import Sample, Sensor, plausible
from wattpace.machine.sensors.hwmon import Channel, find_channels

_BOARD_CHANNEL = "amdgpu", "power1"
_AVERAGING_S = 1.0  # assumed, as the driver does not give its window


class AmdGpuSensor(Sensor):
    """One card. `channel.folder` also holds its `power1_cap`."""

    name = "amdgpu"
    covers_cpus = False
    is_counter = False
    leaves_out = "the CPUs and the rest of the machine"
    problem = "the amdgpu driver gives no reading for the GPU"

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        device = channel.folder / "device"
        self.covers = f"AMD GPU {device.resolve().name if device.is_symlink() else channel.name}"

    def sample(self) -> Sample:
        # A card that is powered down draws nothing. Asking it would fail, or wake it.
        is_off = sysfs.read(self.channel.folder / "device/power/runtime_status") == "suspended"
        watts = 0.0 if is_off else plausible(self.channel.watts())
        return Sample(watts, time.monotonic() - _AVERAGING_S)


def job_amd_gpus(root: Path, environment: Mapping[str, str]) -> list[AmdGpuSensor]:
    """The cards that ROCm would give a job, or every card where that cannot be told.

    A GPU inside the processor is left out, as the package's watts hold it.
    """
    channels = [one for one in find_channels(root) if (one.device, one.channel) == _BOARD_CHANNEL]
    visible = _visible(_compute_nodes(root), environment)
    if visible is not None:
        by_minor = {
            int(node.name.removeprefix("renderD")): one
            for one in channels
            for node in one.folder.glob("device/drm/renderD*")
        }
        if all(minor in by_minor for minor in visible):
            channels = list(dict.fromkeys(by_minor[minor] for minor in visible))
    return [AmdGpuSensor(one) for one in channels if not _is_integrated(one)]


def _is_integrated(channel: Channel) -> bool:
    return sysfs.read(channel.folder / "in1_label") == "vddnb" or channel.label == "slowPPT"


def _compute_nodes(root: Path) -> list[tuple[str, int]]:
    """Each GPU's UUID and render node, in ROCm's order. A scheduler may hide some."""
    folders = root.glob("sys/class/kfd/kfd/topology/nodes/*")
    nodes = []
    for folder in sorted(folders, key=lambda folder: (len(folder.name), folder.name)):
        with suppress(OSError, ValueError, KeyError):
            words = (folder / "properties").read_text().split()
            facts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            if facts["simd_count"]:
                nodes.append((f"GPU-{facts.get('unique_id', 0):016x}", facts["drm_render_minor"]))
    return nodes


def _visible(nodes: list[tuple[str, int]], environment: Mapping[str, str]) -> list[int] | None:
    """The render nodes that the job sees. HIP's list counts within what ROCr's has left."""
    if not nodes:
        return None
    hip = environment.get("HIP_VISIBLE_DEVICES") or environment.get("CUDA_VISIBLE_DEVICES")
    for names in filter(None, [environment.get("ROCR_VISIBLE_DEVICES"), hip]):
        known = {key: node for at, node in enumerate(nodes) for key in (str(at), node[0])}
        wanted = [name.strip() for name in names.split(",")]
        if not set(wanted) <= known.keys():
            return None
        nodes = [known[name] for name in wanted]
    return [minor for _, minor in nodes]
