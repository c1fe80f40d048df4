"""A GPU server whose watts and speed answer to its limits and clocks. All of it is modelled.

As measured on an H200, the energy counter steps about ten times a second, the joules of one step
swing by a few per cent, and the average is of the last second. It is assumed that a new limit or
clock takes hold with a time constant of 50 ms, and that a GPU wakes at once.
"""

import csv
import math
import random
import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tests.machine.emulator import HOST_CPUS, RANGE_UJ, put, put_zone
from wattpace.machine import sysfs

STEP_S, COUNTER_STEP_S, _SETTLING_S, _SWING = 0.02, 0.1003, 0.05, 0.025


@dataclass(frozen=True)
class Curve:
    """A busy GPU's limit, clock, watts and speed, at rising settings. The top speed is 1."""

    limits_w: np.ndarray
    mhz: np.ndarray
    watts: np.ndarray
    speeds: np.ndarray
    least_w: int
    most_w: int
    idle_w: float
    is_by_clock: bool = True

    @classmethod
    def modelled(cls, knee=1.0, usage=1.0):
        """Above the `knee`, a share of the top clock, memory is what holds the job."""
        clocks = np.linspace(0.25, 1, 40)
        speeds, watts = np.minimum(clocks / knee, 1) ** 0.9, 80 + 100 * clocks + 220 * clocks**3
        return cls(watts, 1600 * clocks, usage * watts, speeds, 130, 400, 55.0)

    @classmethod
    def of_sweep(cls, path):
        """A sweep by limit has no clocks, so they are taken to follow the speed."""
        with path.open() as file:
            rows = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]
        if "batch_size" in rows[0]:
            batch = max(rows, key=lambda row: row["watts"])["batch_size"]
            rows = [row for row in rows if row["batch_size"] == batch]
        knob = "gpu_mhz" if "gpu_mhz" in rows[0] else "gpu_watts"
        rows.sort(key=lambda row: row[knob])
        settings, watts, speeds = (
            np.array([row[name] for row in rows]) for name in (knob, "watts", "work_per_s")
        )
        gpus = int(path.name.partition("__")[0].partition("-x")[2] or 1)
        watts, speeds = _rising(watts / gpus), _rising(speeds)
        speeds, idle_w = speeds / speeds[-1], min(0.12 * max(watts[-1], 250), 0.8 * watts[0])
        if knob == "gpu_mhz":
            least_w, most_w = math.ceil(max(watts[0], 100)), math.ceil(max(watts[-1], 250))
            return cls(watts, settings, watts, speeds, least_w, most_w, idle_w)
        least_w, most_w = map(int, settings[[0, -1]])
        return cls(settings, 1600 * speeds, watts, speeds, least_w, most_w, idle_w, False)

    def place(self, limit_w, lock_mhz=None):
        """How far along the curve these let the GPU go."""
        places = np.arange(len(self.mhz))
        by_lock = np.interp(lock_mhz or math.inf, self.mhz, places)
        return float(min(np.interp(limit_w, self.limits_w, places), by_lock))

    def at(self, place):
        """The clock, the watts and the speed."""
        low = min(int(place), len(self.mhz) - 2)
        return [
            float(of[low] + (place - low) * (of[low + 1] - of[low]))
            for of in (self.mhz, self.watts, self.speeds)
        ]


def _rising(values):
    """Each point was measured once, and its noise is no part of the curve."""
    ends = np.maximum.accumulate(values), np.minimum.accumulate(values[::-1])[::-1]
    return sum(ends) / 2 * (1 + 1e-9 * np.arange(len(values)))


@dataclass
class Gpu:
    curve: Curve = field(default_factory=Curve.modelled)
    load: Callable[[float], float] = lambda second: 1.0
    """The share of the time that it has work. In lockstep, its amount of work."""
    refuses: dict = field(default_factory=dict)
    """NVML's error, for `limit` or `lock`."""
    obeys: bool = True
    has_counter: bool = True
    is_lost: bool = False
    pids: list = field(default_factory=list)

    def __post_init__(self):
        self.uuid, self.place = f"GPU-{secrets.token_hex(8)}", len(self.curve.mhz) - 1.0
        self.joules, self.shown, self.marks = 1000.0, {}, deque(maxlen=11)
        self.busy_s = self.next_step_s = 0.0


def work_and_busy(speeds, loads, lockstep):
    """The job's speed, and each GPU's busy share. In lockstep all wait for the slowest."""
    pairs = list(zip(speeds, loads, strict=True))
    if not lockstep:
        return sum(speed * load for speed, load in pairs), loads
    pace = min((speed / load for speed, load in pairs if load), default=0.0)
    return pace, [pace * load / speed for speed, load in pairs]


class Box:
    """GPUs on a `board` that the driver shares, and one CPU package under `root`."""

    def __init__(
        self, gpus, board, root, *, cpu_w=(40, 70), rapl_limit=True, lockstep=False, seed=0
    ):
        self.gpus, self.board, self.cpu_w, self.lockstep = gpus, board, cpu_w, lockstep
        put(root / sysfs.CPU_FOLDER, online=sysfs.format_cpus(HOST_CPUS))
        for cpu in HOST_CPUS:
            topology = root / sysfs.CPU_FOLDER / f"cpu{cpu}/topology"
            put(topology, physical_package_id=0, thread_siblings_list=cpu)
        self.zone = put_zone(root, "intel-rapl:0", "package-0")
        if rapl_limit:
            limit = {"name": "long_term", "power_limit_uw": 200_000_000, "time_window_us": 999_424}
            put(self.zone, enabled=1, **{f"constraint_0_{k}": v for k, v in limit.items()})
        self._rng, self._cpu_j, self.now_s = random.Random(seed), 0.0, 0.0
        self.samples = [(0.0, 0.0, 0.0)]  # the time, the joules and the work so far
        for index, gpu in enumerate(gpus):
            board[f"limit-{index}"], board[f"lock-{index}"] = gpu.curve.most_w * 1000, None
            board[f"calls-{index}"], gpu.next_step_s = 0, self._rng.uniform(0, COUNTER_STEP_S)
            gpu.marks.append((-1.0, gpu.joules - gpu.curve.idle_w, 0.0))
            self._count(gpu, 0.0)
        self.publish()

    def limits_w(self):
        return [self.board[f"limit-{index}"] / 1000 for index in range(len(self.gpus))]

    def locks_mhz(self):
        return [self.board[f"lock-{index}"] for index in range(len(self.gpus))]

    def setter_calls(self):
        return [self.board[f"calls-{index}"] for index in range(len(self.gpus))]

    def package_limit_w(self):
        return (sysfs.read_int(self.zone / "constraint_0_power_limit_uw") or math.inf) / 1e6

    def advance(self, duration_s, job_s, running=1.0):
        """`job_s` is how long the job has lasted, or None. It ran for the share `running`."""
        running *= job_s is not None
        for gpu, limit_w, lock_mhz in zip(
            self.gpus, self.limits_w(), self.locks_mhz(), strict=True
        ):
            wanted = gpu.curve.place(limit_w if gpu.obeys else math.inf, lock_mhz)
            gpu.place += (wanted - gpu.place) * -math.expm1(-duration_s / _SETTLING_S)
        points = [gpu.curve.at(gpu.place) for gpu in self.gpus]
        loads = [gpu.load(job_s or 0.0) for gpu in self.gpus]
        speed, shares = work_and_busy([point[2] for point in points], loads, self.lockstep)
        cpu_w = self.cpu_w[0] + running * (self.cpu_w[1] - self.cpu_w[0])
        cpu_w = max(min(cpu_w, self.package_limit_w()), self.cpu_w[0])
        self._cpu_j += cpu_w * duration_s
        self.now_s += duration_s
        joules = cpu_w * duration_s
        for gpu, (_, watts, _), share in zip(self.gpus, points, shares, strict=True):
            swing = self._rng.gauss(1, _SWING * math.sqrt(COUNTER_STEP_S / max(duration_s, 0.005)))
            watts = gpu.curve.idle_w + running * share * (swing * watts - gpu.curve.idle_w)
            joules, gpu.joules = joules + watts * duration_s, gpu.joules + watts * duration_s
            gpu.busy_s += running * share * duration_s
            while gpu.next_step_s <= self.now_s:
                self._count(gpu, gpu.next_step_s, watts)
                gpu.next_step_s += COUNTER_STEP_S
        _, total_j, work = self.samples[-1]
        self.samples.append((self.now_s, total_j + joules, work + running * speed * duration_s))

    def _count(self, gpu, at_s, watts=0.0):
        joules, curve = gpu.joules - watts * (self.now_s - at_s), gpu.curve
        gpu.marks.append((self.now_s, gpu.joules, gpu.busy_s))
        span_s, span_j, busy_s = (b - a for a, b in zip(gpu.marks[0], gpu.marks[-1], strict=True))
        gpu.shown = {
            "uuid": gpu.uuid,
            "energy_mj": round(1000 * joules) if gpu.has_counter else None,
            "average_mw": round(1000 * span_j / span_s),
            "busy_percent": round(100 * busy_s / span_s),
            "mhz": round(curve.at(gpu.place)[0]),
            "range_mw": [curve.least_w * 1000, curve.most_w * 1000],
            "clocks_mhz": gpu.shown.get("clocks_mhz")
            or [*range(round(curve.mhz[-1]), round(curve.mhz[0]) - 1, -15)],
        }

    def publish(self):
        """Let the driver and RAPL show what has happened."""
        self.board["gpus"] = [
            gpu.shown | {"refuses": gpu.refuses, "is_lost": gpu.is_lost, "pids": gpu.pids}
            for gpu in self.gpus
        ]
        sysfs.write(self.zone / "energy_uj", f"{int(self._cpu_j * 1e6) % RANGE_UJ:012}")

    def _growth(self, column, from_s, to_s):
        samples = np.array(self.samples)
        ends = (np.interp(at_s, samples[:, 0], samples[:, column]) for at_s in (to_s, from_s))
        return np.subtract(*ends) / np.subtract(to_s, from_s)

    def mean_w(self, from_s, to_s):
        return float(self._growth(1, from_s, to_s))

    def speed(self, from_s, to_s):
        return float(self._growth(2, from_s, to_s))

    def worst_w(self, from_s=0.0, to_s=None, span_s=1.0):
        starts_s = np.arange(from_s, (to_s or self.now_s) - span_s, STEP_S / 2)
        return float(self._growth(1, starts_s, starts_s + span_s).max())


def steady(gpus, limits_w, *, lockstep=False, cpu_w=70.0, lock_mhz=None, second=0.0):
    """The watts and the speed at fixed limits."""
    pairs = zip(gpus, limits_w, strict=True)
    points = [gpu.curve.at(gpu.curve.place(limit_w, lock_mhz)) for gpu, limit_w in pairs]
    loads = [gpu.load(second) for gpu in gpus]
    speed, shares = work_and_busy([point[2] for point in points], loads, lockstep)
    each = zip(gpus, points, shares, strict=True)
    return cpu_w + sum(g.curve.idle_w + s * (p[1] - g.curve.idle_w) for g, p, s in each), speed
