"""How much of its budget a CPU burner gets, and how soon. Needs an idle machine and a cgroup.

The watts are the model sensor's estimate. The CPU time is measured, by the burner's parent.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from live_common import IDLE_W, MODEL_SENSOR, PEAK_W, governed, results

BURNER = """
import os, sys, time
started = time.monotonic()
for _ in os.sched_getaffinity(0):
    if os.fork() == 0:
        while time.monotonic() < started + float(sys.argv[1]):
            pass
        os._exit(0)
try:
    while True:
        os.wait()
except ChildProcessError:
    print(sum(os.times()[:4]) / (time.monotonic() - started))
    sys.exit(7)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=float, default=60, help="in watts")
    parser.add_argument("--seconds", type=float, default=30, help="how long the burner runs")
    parser.add_argument("--policy", help="default: the default policy")
    arguments = parser.parse_args()
    options = ["--cap", f"{arguments.cap}W", *MODEL_SENSOR]
    options += ["--policy", arguments.policy] if arguments.policy else []
    burner = [sys.executable, "-S", "-c", BURNER, str(arguments.seconds)]
    with tempfile.TemporaryDirectory() as folder:
        job = subprocess.run(governed(Path(folder), options, burner), stdout=subprocess.PIPE)
        if job.returncode != 7:
            sys.exit(f"the burner exits with 7, but wattpace gave {job.returncode}")
        summary, rows = results(Path(folder))
    budget_cpus = os.cpu_count() * (arguments.cap - IDLE_W) / (PEAK_W - IDLE_W)
    shares = {float(row["second"]): float(row["busy_cpus"]) / budget_cpus for row in rows[:-1]}
    reached_s = next((second for second, share in shares.items() if share >= 0.7), float("inf"))
    late = [share for second, share in shares.items() if second > 14.5] or [float("nan")]
    left = list(Path("/sys/fs/cgroup").glob("**/wattpace-*"))
    print(f"policy                      {summary['policy']}")
    print(f"CPUs used, of the budget    {float(job.stdout):.3f} of {budget_cpus:.3f}")
    print(f"70% of the budget first at  {reached_s:.0f} s")
    print(f"share from 15 s on          mean {sum(late) / len(late):.0%}, least {min(late):.0%}")
    print(f"time over the cap           {summary['violation_pct']:.1f}% (estimated watts)")
    print(f"cgroups left                {len(left)}")


if __name__ == "__main__":
    main()
