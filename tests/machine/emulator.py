"""A sysfs tree of our own making, whose energy counters answer to the knobs written in it."""

import os
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from wattpace.machine import sysfs
from wattpace.machine.cgroup import Cgroup

RANGE_UJ = 262_143_328_850
IDLE_PACKAGE_W, DRAM_W = 10.0, 2.0
HOST_CPUS = sorted(os.sched_getaffinity(0))


def put(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def put_zone(root, zone_id, name, energy_uj=0, **files):
    folder = root / "sys/class/powercap" / zone_id
    put(folder, name=name, energy_uj=energy_uj, max_energy_range_uj=RANGE_UJ, **files)
    return folder


class Server:
    """`packages` lists each package's cores, and each core's CPUs. Default: the host's CPUs."""

    def __init__(self, root, packages=None, *, obeys_limits=True):
        self.root, self.obeys_limits = root, obeys_limits
        self.packages = packages or [[(cpu,) for cpu in HOST_CPUS]]
        self.cpu_folder = root / sysfs.CPU_FOLDER
        self.job_pid_file = root / "job.pid"
        self.counting = True
        self.extra_w = 0.0
        self.history = []
        cpus = [cpu for cores in self.packages for core in cores for cpu in core]
        put(self.cpu_folder, online=sysfs.format_cpus(cpus))
        for package, cores in enumerate(self.packages):
            self._put_package(package, cores)

    def _put_package(self, package, cores):
        for core in cores:
            for cpu in core:
                put(
                    self.cpu_folder / f"cpu{cpu}/topology",
                    physical_package_id=package,
                    thread_siblings_list=sysfs.format_cpus(core),
                )
                put(
                    self.frequency_file(cpu).parent,
                    affected_cpus=cpu,
                    scaling_driver="intel_pstate",
                    cpuinfo_min_freq=800_000,
                    cpuinfo_max_freq=3_600_000,
                    scaling_min_freq=800_000,
                    scaling_max_freq=3_000_000,
                )
        put(self.uncore_file(package).parent, min_freq_khz=800_000, max_freq_khz=2_400_000)
        put_zone(
            self.root,
            f"intel-rapl:{package}",
            f"package-{package}",
            RANGE_UJ - 20_000_000,  # about to wrap
            enabled=0,
            constraint_0_name="long_term",
            constraint_0_power_limit_uw=150_000_000,
            constraint_0_time_window_us=27_983_872,
        )
        put_zone(self.root, f"intel-rapl:{package}:0", "dram")

    def frequency_file(self, cpu):
        return self.cpu_folder / f"cpufreq/policy{cpu}/scaling_max_freq"

    def uncore_file(self, package):
        return self.cpu_folder / f"intel_uncore_frequency/package_0{package}_die_00/max_freq_khz"

    def zone(self, package):
        return self.root / f"sys/class/powercap/intel-rapl:{package}"

    def limit_w(self, package):
        return sysfs.read_int(self.zone(package) / "constraint_0_power_limit_uw") / 1e6

    def knob_files(self):
        """Every file's bytes but the counters'."""
        files = [path for path in (self.root / "sys").rglob("*") if path.is_file()]
        return {path: path.read_bytes() for path in files if path.name != "energy_uj"}

    def job_cpus(self):
        """By CPU, the share of it that the job may use: other load on the host cannot skew that."""
        with suppress(OSError, TypeError):
            pid = sysfs.read_int(self.job_pid_file)
            cpus = os.sched_getaffinity(pid)
            quota_cpus = Cgroup.of_process(Path(f"/proc/{pid}")).granted_cpus()
            return dict.fromkeys(cpus, min(quota_cpus / len(cpus), 1.0))
        return {}

    def package_watts(self, package, shares):
        own = [cpu for core in self.packages[package] for cpu in core if cpu in shares]
        ghz = {cpu: sysfs.read_int(self.frequency_file(cpu)) / 1e6 for cpu in own}
        cores_w = sum(shares[cpu] * (8 + 4 * ghz[cpu] ** 2) for cpu in own)
        uncore_w = 4 * (sysfs.read_int(self.uncore_file(package)) / 1e6 - 0.8)
        watts = IDLE_PACKAGE_W + uncore_w + cores_w * 2 / len(HOST_CPUS)
        if self.obeys_limits and sysfs.read(self.zone(package) / "enabled") == "1":
            watts = min(watts, self.limit_w(package))
        return watts + self.extra_w

    @contextmanager
    def powered(self):
        stop = threading.Event()
        thread = threading.Thread(target=self._count, args=[stop])
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()

    def _count(self, stop):
        last_s = time.monotonic()
        while not stop.wait(0.01):
            shares = self.job_cpus()
            watts = {}
            for package in range(len(self.packages)):
                watts[self.zone(package)] = self.package_watts(package, shares)
                watts[Path(f"{self.zone(package)}:0")] = DRAM_W
            elapsed_s, last_s = time.monotonic() - last_s, time.monotonic()
            self.history += [sum(watts.values())] if shares else []
            for zone, own_w in watts.items() if self.counting else ():
                energy_uj = sysfs.read_int(zone / "energy_uj") + int(own_w * elapsed_s * 1e6)
                sysfs.write(zone / "energy_uj", energy_uj % RANGE_UJ)
