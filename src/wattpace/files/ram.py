"""How much memory this process could still take, inside a container too."""

import re
from contextlib import suppress
from pathlib import Path

# By the controllers that /proc/self/cgroup lists for a hierarchy: none for cgroup v2.
_LIMITS = {
    "": (Path("/sys/fs/cgroup"), "memory.max"),
    "memory": (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes"),
}


def available_memory_bytes() -> int | None:
    """The least of the free memory and the cgroups' limits, or None where /proc tells neither."""
    bounds = []
    with suppress(OSError):
        available = re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        bounds += [1024 * int(kibibytes) for kibibytes in available]
        own = re.findall(r"^\d+:(|memory):/(.*)", Path("/proc/self/cgroup").read_text(), re.M)
        for controllers, group in own:
            mount, name = _LIMITS[controllers]
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    bounds.append(int((mount / folder / name).read_text()))
    return min(bounds, default=None)
