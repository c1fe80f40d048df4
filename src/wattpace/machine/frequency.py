"""CPU and uncore frequency. Only upper limits are written, and only inside the limits found."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from wattpace.machine import sysfs
from wattpace.machine.knob import Knob, Writes, spread

_KHZ_PER_GHZ = 1_000_000
_STEP_KHZ = 100_000
_CPU_STEPS = 12
_UNCORE_STEPS = 6


@dataclass(frozen=True)
class Domain:
    """CPUs or a fabric that share one upper limit."""

    limit_file: str
    choices_khz: tuple[int, ...]
    """Rising, from the lower limit found to the upper limit found."""

    def at_most(self, khz: int) -> int:
        """The highest choice up to `khz`, or else the lowest."""
        return next((c for c in reversed(self.choices_khz) if c <= khz), self.choices_khz[0])


def cpufreq_policies(root: Path) -> dict[Path, frozenset[int]]:
    """Each policy's folder, with its online CPUs."""
    folder = root / sysfs.CPU_FOLDER
    # Old kernels keep the folder under the policy's first CPU, and link the other CPUs to it.
    policies = list(folder.glob("cpufreq/policy*")) or [
        policy for policy in folder.glob("cpu[0-9]*/cpufreq") if not policy.is_symlink()
    ]
    found = {policy: sysfs.parse_cpus(sysfs.read(policy / "affected_cpus")) for policy in policies}
    return dict(sorted(((p, cpus) for p, cpus in found.items() if cpus), key=lambda i: min(i[1])))


def uncore_folders(root: Path) -> list[Path]:
    """Every uncore folder, at both levels."""
    folder = root / sysfs.CPU_FOLDER / "intel_uncore_frequency"
    return sorted(limit.parent for limit in folder.glob("*/max_freq_khz"))


def cpu_knob(root: Path, cpus: Collection[int]) -> Knob | None:
    """`cpu_ghz` over the policies that reach only these CPUs."""
    domains = [
        _domain(policy / "scaling_min_freq", policy / "scaling_max_freq", _table(policy))
        for policy, reached in cpufreq_policies(root).items()
        if all(cpu in cpus for cpu in reached)
    ]
    return _knob("cpu_ghz", domains, _CPU_STEPS)


def uncore_knob(root: Path, packages: Collection[int]) -> Knob | None:
    """`uncore_ghz` over these packages."""
    folders = uncore_folders(root)
    # A write to a package's folder overwrites its clusters' own limits, so use one level only.
    clusters = [folder for folder in folders if folder.name.startswith("uncore")]
    domains = [
        _domain(folder / "min_freq_khz", folder / "max_freq_khz")
        for folder in clusters or folders
        if _package_of(folder) in packages
    ]
    return _knob("uncore_ghz", domains, _UNCORE_STEPS)


def _package_of(folder: Path) -> int | None:
    named = re.match(r"package_(\d+)_", folder.name)
    return int(named[1]) if named else sysfs.read_int(folder / "package_id")


def _table(policy: Path) -> list[int]:
    return [
        int(khz) for khz in (sysfs.read(policy / "scaling_available_frequencies") or "").split()
    ]


def _domain(lower_file: Path, upper_file: Path, table: Sequence[int] = ()) -> Domain | None:
    low, high = sysfs.read_int(lower_file), sysfs.read_int(upper_file)
    if low is None or high is None or low >= high:
        return None
    between = [khz for khz in table or range(0, high, _STEP_KHZ) if low < khz < high]
    return Domain(str(upper_file), (low, *sorted(between), high))


def _knob(name: str, candidates: Sequence[Domain | None], steps: int) -> Knob | None:
    domains = [domain for domain in candidates if domain]
    if not domains:
        return None

    @lru_cache(maxsize=steps)
    def writes(ghz: float) -> Writes:
        khz = round(ghz * _KHZ_PER_GHZ)
        return {domain.limit_file: str(domain.at_most(khz)) for domain in domains}

    ladder = spread((khz for domain in domains for khz in domain.choices_khz), steps)
    return Knob(name, [khz / _KHZ_PER_GHZ for khz in ladder], writes)
