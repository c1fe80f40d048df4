"""Reproduce the PACS thesis's evaluation. Every figure is simulated, except the exact ones.

    python benchmarks/rack_thesis.py SECTION [--data DATA] [--servers 1000] [--only M4 Q1 ...]

DATA/spark-gains holds the thesis's five Spark traces. Without it, the recorded ones stand in.
"""

import argparse
from pathlib import Path

import numpy as np

from wattpace.cli.output import print_table
from wattpace.files.gains import RECORDED, read_gains
from wattpace.rack import Change, Learning, Queue, Scenario, Tenants, Trace, simulate
from wattpace.rack.coordinator import thesis_sigma
from wattpace.rack.meanfield import threshold_curve
from wattpace.rack.solvers import equilibrium_thresholds
from wattpace.rack.workloads import BUILT_IN

LAST = slice(-20, None)
SPARK = {"S1": "als", "S2": "kmeans", "S3": "lr", "S4": "pagerank", "S5": "svm"}
FIRST_ARRIVAL_RATES = {"Q1": 28, "Q2": 33, "Q3": 19, "Q4": 7}
CHANGES = {"arrivals +30%": {"arrival_factor": 1.3}, "service −33%": {"service_factor": 2 / 3}}


def run(scenario, policy, **changes):
    return simulate(scenario.replace(policy=policy, **changes))


def solvers(name, scenario):
    """workload, threshold, sprint fraction, dyprog's utility, cooperative's utility"""
    selfish, shared = run(scenario, "dyprog"), run(scenario, "cooperative")
    yield [
        f"{equilibrium_thresholds(scenario).thresholds[0]:.3g}",
        f"{selfish.sprint_fraction.mean():.3f}",
        *(f"{result.utility.mean():.4f}" for result in (selfish, shared)),
    ]


def trips(name, scenario):
    """workload, dyprog's gain, its emergencies, cooperative, greedy, backoff, rota"""
    policies = "dyprog", "cooperative", "greedy", "backoff", "rota"
    runs = {
        policy: [run(scenario, policy, emergencies="trip", seed=seed) for seed in range(5)]
        for policy in policies
    }
    gains = [f"{np.mean([result.gain for result in runs[policy]]):.3f}" for policy in policies]
    emergencies = np.mean([result.emergency_rate for result in runs["dyprog"]])
    yield [gains[0], f"{emergencies:.1%}", *gains[1:]]


def learning(name, scenario):
    """workload, pacs-no-noise / dyprog, pacs / dyprog, pacs / pacs-no-noise, its gain's ratio"""
    exact, plain, noised = (run(scenario, p) for p in ("dyprog", "pacs-no-noise", "pacs"))
    pairs = [(plain.utility, exact.utility), (noised.utility, exact.utility)]
    pairs += [(noised.utility, plain.utility), (noised.gain, plain.gain)]
    yield [f"{ours[LAST].mean() / theirs[LAST].mean():.1%}" for ours, theirs in pairs]


def restart(name, scenario):
    """workload, first threshold, never learning, default settings, bolder settings"""
    exact = run(scenario, "dyprog").utility[LAST].mean()
    first = 2.0 if isinstance(scenario.tenants[0].workload, Queue) else 0.9
    bad = Learning(first_threshold=first)
    frozen = run(scenario, "pacs-no-noise", learning=bad.replace(actor_rate=0), epochs=25)
    learnt = run(scenario, "pacs-no-noise", learning=bad)
    bold = run(scenario, "pacs-no-noise", learning=bad.replace(actor_rate=1e-3, exploration=0.3))
    shares = [result.utility[LAST].mean() / exact for result in (frozen, learnt, bold)]
    yield [f"{first:g}", *(f"{share:.0%}" for share in shares)]


def adapting(name, scenario):
    """workload, change, emergencies, stale dyprog's queue, pacs's, pacs / stale, best / stale"""
    if name not in FIRST_ARRIVAL_RATES:
        return
    kind = scenario.tenants[0]
    kind = kind.replace(workload=kind.workload.replace(arrival_rate=FIRST_ARRIVAL_RATES[name]))
    for label, factors in CHANGES.items():
        changed = scenario.replace(tenants=[kind], changes=[Change(epoch=60, **factors)])
        after = threshold_curve(changed.stages()[60].tenants[0].workload)
        stale_gain = after.gain[after.thresholds == equilibrium_thresholds(changed).thresholds[0]]
        for emergencies in ("taxed", "trip"):
            stale, learnt = (
                run(changed, policy, emergencies=emergencies).queue_length[LAST].mean()
                for policy in ("dyprog", "pacs")
            )
            best = f"{after.gain.max() / stale_gain[0]:.1%}" if emergencies == "taxed" else ""
            yield [
                label,
                emergencies,
                f"{stale:.2f}",
                f"{learnt:.2f}",
                f"{learnt / stale:.1%}",
                best,
            ]


def noise(name, scenario):
    """workload, variance, cost / the least noise's, queue / the least noise's"""
    if not isinstance(scenario.tenants[0].workload, Queue):
        return
    least = None
    for variance in (0.0006, 0.005, 0.05):
        # Equation 3.4's variance is proportional to the window.
        window = round(scenario.window_epochs * variance / thesis_sigma(scenario) ** 2)
        result = run(scenario, "pacs", privacy={"window_epochs": max(window, 1)})
        figures = np.array([result.utility.mean(), result.queue_length.mean()])
        least = figures if least is None else least
        yield [f"{result.sigma**2:.4f}", *(f"{ratio:.2f}" for ratio in figures / least)]


def main():
    sections = {one.__name__: one for one in (solvers, trips, learning, restart, adapting, noise)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("section", choices=sections)
    parser.add_argument("--data", type=Path, help="the folder that holds spark-gains")
    parser.add_argument("--servers", type=int, default=1000, help="the rack's size")
    parser.add_argument("--only", nargs="+", help="the workloads to run; all by default")
    arguments = parser.parse_args()

    files = RECORDED
    if arguments.data:
        files = {name: arguments.data / "spark-gains" / f"{job}.csv" for name, job in SPARK.items()}
    workloads = BUILT_IN | {name: Trace(gains=read_gains(path)) for name, path in files.items()}
    section, rows = sections[arguments.section], []
    for name in arguments.only or workloads:
        tenants = [Tenants(workload=workloads[name], servers=arguments.servers)]
        rows += [
            [name, *row] for row in section(name, Scenario(tenants=tenants, emergencies="taxed"))
        ]
    print_table(f"{arguments.servers:,} servers", section.__doc__.split(", "), rows)


if __name__ == "__main__":
    main()
