"""CPU and uncore frequency. Only upper limits are written, and only inside the limits found."""

import re
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from wattpace.machine import sysfs
from wattpace.machine.knobs.knob import Knob, Writes, spread

_KHZ_PER_GHZ = 1_000_000
_STEP_KHZ = 100_000
_CPU_STEPS = 12
_UNCORE_STEPS = 6
_LONGEST_TO_APPLY_S = 0.05


@dataclass(frozen=True)
class Domain:
    """CPUs or a fabric that share one upper limit."""

    limit_file: str
    choices_khz: tuple[int, ...]
    """The clocks that it can be held to, rising. The last may be reached only by boost."""
    found_khz: int
    """The upper limit found, which gives the last choice."""

    def at_most(self, khz: int) -> int:
        """The limit that gives the highest choice up to `khz`, or else the lowest."""
        choice = next((c for c in reversed(self.choices_khz) if c <= khz), self.choices_khz[0])
        return min(choice, self.found_khz)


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
        _cpu_domain(policy)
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


def kernel_ceilings(requests: Writes, shows_request: Callable[[str, str], bool]) -> Writes:
    """Of our requests that read too low, the readings that a thermal or firmware limit explains.

    `scaling_max_freq` reads as the lowest of all requests, but programs share one of them. So the
    request is repeated: if it then shows, another program had replaced it, and gets its value back.
    """
    lower: Writes = {}
    for target, request in requests.items():
        khz = sysfs.read_int(target) if target.endswith("/scaling_max_freq") else None
        if khz and khz < int(request):
            with suppress(OSError):
                sysfs.write(target, request)
                lower[target] = str(khz)
    deadline_s = time.monotonic() + _LONGEST_TO_APPLY_S
    while True:
        is_last_look = time.monotonic() > deadline_s
        for target in [t for t in lower if shows_request(t, sysfs.read(t) or "")]:
            with suppress(OSError):
                sysfs.write(target, lower.pop(target))
        if is_last_look or not lower:
            return {target: sysfs.read(target) or khz for target, khz in lower.items()}
        time.sleep(0.001)


def _package_of(folder: Path) -> int | None:
    named = re.match(r"package_(\d+)_", folder.name)
    return int(named[1]) if named else sysfs.read_int(folder / "package_id")


def _cpu_domain(policy: Path) -> Domain | None:
    listed = sysfs.read(policy / "scaling_available_frequencies") or ""
    table = [int(khz) for khz in listed.split()]
    domain = _domain(policy / "scaling_min_freq", policy / "scaling_max_freq", table)
    if not (domain and table and domain.found_khz >= max(table) and _top_entry_boosts(policy)):
        return domain
    # Named by its table entry, the step would look small, and a tuner would take it blindly.
    low, *higher = domain.choices_khz
    boosted = max(sysfs.read_int(policy / "cpuinfo_max_freq") or 0, domain.found_khz)
    return replace(domain, choices_khz=(low, *(k for k in higher if k < max(table)), boosted))


def _top_entry_boosts(policy: Path) -> bool:
    """Other drivers with a table give each boost clock an entry of its own."""
    switches = {
        sysfs.read(file) for file in (policy / "boost", policy / "cpb", policy.parent / "boost")
    }
    return sysfs.read(policy / "scaling_driver") == "acpi-cpufreq" and switches - {None} == {"1"}


def _domain(lower_file: Path, upper_file: Path, table: Sequence[int] = ()) -> Domain | None:
    low, high = sysfs.read_int(lower_file), sysfs.read_int(upper_file)
    if low is None or high is None or low >= high:
        return None
    between = [khz for khz in table or range(0, high, _STEP_KHZ) if low < khz < high]
    return Domain(str(upper_file), (low, *sorted(between), high), high)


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
