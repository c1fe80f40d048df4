"""The knobs that choose a job's CPUs and its share of their time."""

from collections.abc import Mapping

from wattpace.machine.topology import Topology

PLACEMENT_KNOBS = ("smt", "sockets", "cores")
_CORE_STEPS = 16
_MANY_CPUS = 16


def placement_knobs(topology: Topology) -> dict[str, list[float]]:
    """`cores`, and `smt` and `sockets` where there is a choice."""
    packages = topology.packages.values()
    knobs: dict[str, list[float]] = {}
    if any(len(core) > 1 for cores in packages for core in cores):
        knobs["smt"] = [0, 1]
    if len(packages) > 1:
        knobs["sockets"] = list(range(1, len(packages) + 1))
    knobs["cores"] = list(_core_counts(max(map(len, packages))))
    return knobs


def _core_counts(most: int) -> list[int]:
    if most <= _CORE_STEPS:
        return list(range(1, most + 1))
    # Squares keep the steps fine at the low end, where one more core is a large change.
    return sorted({max(round(most * (n / _CORE_STEPS) ** 2), n) for n in range(1, _CORE_STEPS + 1)})


def quota_shares(cpu_count: int) -> list[float]:
    """`cpu_quota`: a share of the chosen CPUs' time. With many CPUs, `cores` is the fine knob."""
    steps = 20 if cpu_count < _MANY_CPUS else 10
    return [step / steps for step in range(1, steps + 1)]


def chosen_cpus(topology: Topology, setting: Mapping[str, float]) -> frozenset[int]:
    """The CPUs that a setting stands for. A knob that it lacks is wide open."""
    sockets, cores = (int(setting[k]) if k in setting else None for k in ("sockets", "cores"))
    threads = None if setting.get("smt", 1) else 1
    largest_first = sorted(topology.packages.values(), key=len, reverse=True)
    return frozenset(
        cpu
        for package in largest_first[:sockets]
        for core in package[:cores]
        for cpu in core[:threads]
    )
