"""Real nodes that govern real cgroups, whose watts are modelled: idle + cost × CPUs in use.

The CPU time is each burner's own, so neither the governors nor the host's other load has a hand
in it. The watts reach a node through an emulated RAPL counter that has no limit.
"""

import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from tests.governor.rig import STEP_S, TASK_CLOCK, can_count
from tests.machine.emulator import HOST_CPUS, RANGE_UJ, put, put_zone
from tests.operate.services import Service
from wattpace.machine import cgroup, sysfs
from wattpace.machine.progress.perf import PerfCounter
from wattpace.transport.tokens import new_token


def can_make_groups():
    return "cpu" in cgroup.Cgroup.of_process().child("").folders and can_count()


class Machine:
    """It has so many CPUs' worth of time, and a burner for each that starts asleep."""

    def __init__(self, lab, name, idle_w, cost_w, cpus, stack):
        self.cpus = cpus
        self.lab, self.name, self.idle_w, self.cost_w = lab, name, idle_w, cost_w
        self.root, self.url, self.node = lab.folder / name, "127.0.0.1:0", None
        put(self.root / sysfs.CPU_FOLDER, online=sysfs.format_cpus(HOST_CPUS))
        self.counter_file = put_zone(self.root, "intel-rapl:0", "package-0") / "energy_uj"
        self.group = cgroup.Cgroup.of_process().child(f"test-{os.getpid()}-{name}")
        self.group.make(HOST_CPUS)
        for folder in set(self.group.folders.values()):
            stack.callback(cgroup.remove, folder)
        for target, value in self.group.quota_writes(cpus).items():
            sysfs.write(target, value)
        self.burners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(cpus)]
        self.work(False)
        for burner in self.burners:
            stack.callback(burner.wait)
            stack.callback(burner.kill)
            self.group.add(burner.pid)
        pids = [burner.pid for burner in self.burners]
        self.clock = stack.enter_context(closing(PerfCounter(pids, [TASK_CLOCK])))
        self.samples = [(time.monotonic(), 0.0)]  # the time, and the joules so far

    @property
    def is_restored(self):
        return self.group.granted_cpus() == self.cpus

    def work(self, is_busy):
        for burner in self.burners:
            burner.send_signal(signal.SIGCONT if is_busy else signal.SIGSTOP)

    def start(self, *options):
        """Its node. A later one takes the same port."""
        self.node = self.lab.launch(
            "node",
            *(f"--cgroup={self.group.folders['cpu']}", "--root", self.root, "--token-file=token"),
            f"--worst-case={self.idle_w + self.cost_w * self.cpus}",
            f"--listen={self.url.rpartition('/')[2]}",
            *options,
            state=f"state-{self.name}",
        )
        return self

    def ready(self):
        self.url = self.node.url()
        return self.url

    def joules(self, times_s):
        return np.interp(times_s, *np.array(self.samples).T)

    def watts(self, span_s=0.5):
        """The mean of the last moments."""
        now_s = self.samples[-1][0]
        return float(np.diff(self.joules([now_s - span_s, now_s]))[0] / span_s)


class Lab:
    """Use it as a context. Times are monotonic."""

    def __init__(self, folder, python=None):
        self.folder, self.python, self.machines = Path(folder), python, []
        (self.folder / "token").write_text(new_token())
        self._stack, self._services, self._stop = ExitStack(), [], threading.Event()
        self._thread = threading.Thread(target=self._count)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        with self._stack:
            for service in reversed(self._services):
                service.clean_up()
            self._stop.set()
            self._thread.join()

    def machine(self, name, idle_w=30.0, cost_w=100.0, cpus=1):
        self.machines.append(Machine(self, name, idle_w, cost_w, cpus, self._stack))
        return self.machines[-1]

    def launch(self, *arguments, state="state"):
        number = len(self._services)
        self._services.append(Service(self.folder, number, arguments, state, self.python))
        return self._services[-1]

    def unused_url(self):
        """A port of ours on which nothing listens."""
        held = self._stack.enter_context(socket.socket())
        held.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{held.getsockname()[1]}"

    def reach(self):
        """The options with which a head finds every node."""
        return ["--token-file=token", *(f"--node={m.name}={m.ready()}" for m in self.machines)]

    def windows_w(self, from_s, to_s=None, span_s=1.0):
        """The true total, as a mean over each span that lies between the times."""
        starts_s = np.arange(from_s, (to_s or time.monotonic()) - span_s, STEP_S)
        return sum(m.joules(starts_s + span_s) - m.joules(starts_s) for m in self.machines) / span_s

    def _count(self):
        while not self._stop.wait(STEP_S):
            for machine in self.machines:
                before_s, joules = machine.samples[-1]
                used_s, now_s = (machine.clock.count() or 0) / 1e9, time.monotonic()
                joules += machine.idle_w * (now_s - before_s) + machine.cost_w * used_s
                machine.samples.append((now_s, joules))
                sysfs.write(machine.counter_file, f"{int(joules * 1e6) % RANGE_UJ:012}")
