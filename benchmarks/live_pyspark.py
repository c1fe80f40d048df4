"""A real PySpark job in local[*] mode, with and without wattpace. Needs an idle machine.

The times are measured, from launch to exit. The watts are the model sensor's estimate.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from live_common import MODEL_SENSOR, governed, results

JOB = """
import json, sys
from pyspark.sql import SparkSession, functions as F

spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", False)
spark = spark.config("spark.driver.host", "127.0.0.1").config("spark.log.level", "ERROR")
spark = spark.config("spark.ui.showConsoleProgress", False).getOrCreate()
slots, checksum = spark.sparkContext.defaultParallelism, 0
for number in range(int(sys.argv[1])):
    rows = spark.range(number, number + 3_000_000 * slots, numPartitions=4 * slots)
    hashes = rows.select(F.sha2(F.col("id").cast("string"), 256).alias("hash"))
    counts = hashes.groupBy(F.substring("hash", 1, 4)).count()
    checksum += counts.agg(F.max("count")).first()[0]
print(json.dumps({"slots": slots, "checksum": checksum}))
"""


def timed(command: list[str], folder: str) -> tuple[float, dict[str, int]]:
    started_s = time.monotonic()
    job = subprocess.run(command, stdout=subprocess.PIPE, cwd=folder, check=True)
    return time.monotonic() - started_s, json.loads(job.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="one that has pyspark")
    parser.add_argument("--rounds", type=int, default=50, help="the job's size: a few s each")
    parser.add_argument("--cap", default="130W", help="the model peaks at 120W")
    parser.add_argument("--policy", help="default: the default policy")
    arguments = parser.parse_args()
    options = ["--cap", arguments.cap, *MODEL_SENSOR]
    options += ["--policy", arguments.policy] if arguments.policy else []
    job = [arguments.python, "-c", JOB, str(arguments.rounds)]
    with tempfile.TemporaryDirectory() as folder:
        free_s, free = timed(job, folder)
        governed_s, answer = timed(governed(Path(folder), options, job), folder)
        summary, _ = results(Path(folder))
    print(f"policy             {summary['policy']}")
    print(f"task slots         {answer['slots']} for {len(os.sched_getaffinity(0))} CPUs")
    print(f"ungoverned         {free_s:.1f} s")
    print(f"governed           {governed_s:.1f} s, {governed_s / free_s:.2f} times as long")
    print(f"time over the cap  {summary['violation_pct']:.1f}% (estimated watts)")
    if answer != free:
        sys.exit(f"the governed job gave {answer}, and the ungoverned one {free}")


if __name__ == "__main__":
    main()
