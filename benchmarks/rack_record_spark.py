"""Run one small PySpark job and keep its event log. This recorded the gain files that ship.

    python benchmarks/rack_record_spark.py kmeans --cores 1 --logs nominal
    python benchmarks/rack_record_spark.py kmeans --cores 2 --logs sprinting
    wattpace rack gains nominal sprinting --out kmeans.csv

It needs `pyspark` and Java, and an otherwise idle machine. The jobs' data is generated.
"""

import argparse
import os
from pathlib import Path

PARTITIONS = 16


def features(spark, rows):
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import functions as f

    names = [f"x{number}" for number in range(12)]
    columns = [(f.randn(n) + f.col("id") % (n + 2)).alias(name) for n, name in enumerate(names)]
    table = spark.range(0, rows, 1, PARTITIONS).select(*columns)
    return VectorAssembler(inputCols=names, outputCol="features").transform(table)


def kmeans(spark, size):
    from pyspark.ml.clustering import KMeans

    KMeans(k=24, maxIter=14, tol=0, seed=1).fit(features(spark, int(150_000 * size)).cache())


def als(spark, size):
    from pyspark.ml.recommendation import ALS
    from pyspark.sql import functions as f

    ratings = spark.range(0, int(250_000 * size), 1, PARTITIONS).select(
        (f.rand(1) * 20_000).cast("int").alias("user"),
        (f.rand(2) ** 2 * 5_000).cast("int").alias("item"),
        (f.rand(3) * 5).alias("rating"),
    )
    ALS(rank=16, maxIter=4, checkpointInterval=-1, seed=1).fit(ratings)


def pagerank(spark, size):
    from pyspark.sql import functions as f

    pages = int(25_000 * size)
    links = spark.range(0, 8 * pages, 1, PARTITIONS).select(
        (f.col("id") % pages).alias("page"), (f.rand(1) ** 3 * pages).cast("long").alias("to")
    )
    ranks = spark.range(pages).select(f.col("id").alias("page"), f.lit(1.0).alias("rank"))
    for _ in range(6):
        votes = links.join(ranks, "page").groupBy(f.col("to").alias("page"))
        ranks = votes.agg((0.15 + 0.85 * f.sum("rank") / 8).alias("rank")).localCheckpoint()


def main():
    jobs = {job.__name__: job for job in (kmeans, als, pagerank)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--cores", type=int, required=True, help="how many CPUs the job may use")
    parser.add_argument("--logs", type=Path, required=True, help="a folder for the event log")
    parser.add_argument("--size", type=float, default=1.0, help="a factor on the data's size")
    arguments = parser.parse_args()

    from pyspark.sql import SparkSession

    # local[1] alone would leave the other cores to the JVM's compiler and garbage collector.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    arguments.logs.mkdir(parents=True, exist_ok=True)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": arguments.logs.resolve().as_uri(),
        "spark.sql.adaptive.enabled": "false",  # both runs must have the same tasks
        "spark.sql.shuffle.partitions": PARTITIONS,
        "spark.default.parallelism": PARTITIONS,
    }
    builder = SparkSession.builder.master(f"local[{arguments.cores}]").appName(arguments.job)
    with builder.config(map=settings).getOrCreate() as spark:
        jobs[arguments.job](spark, arguments.size)


if __name__ == "__main__":
    main()
