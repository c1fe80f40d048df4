"""Measure the `priced` rack policy against each of its targets, in simulation.

    python benchmarks/priced_targets.py [DATA] [--only gain small ...] [--workloads M4 ...]

DATA holds spark-gains/*.csv, the workloads S1 to S5. Exits 1 if a target is missed.
"""

import argparse
import resource
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from wattpace.files.gains import read_gains
from wattpace.rack import Chain, Change, Privacy, Queue, Scenario, Tenants, Trace, simulate
from wattpace.rack.baselines import Greedy
from wattpace.rack.priced.policy import Priced
from wattpace.rack.solvers import cooperative_thresholds
from wattpace.rack.workloads import BUILT_IN

SPARK = {"S1": "als", "S2": "kmeans", "S3": "lr", "S4": "pagerank", "S5": "svm"}
ARRIVALS_BEFORE_A_CHANGE = {"Q1": 28, "Q2": 33, "Q3": 19, "Q4": 7}
CHANGE_EPOCH = 60

Row = tuple[str, bool]  # the figures, and whether they meet the target


def rack(workload, servers=1000, **settings):
    return Scenario(tenants=[Tenants(workload=workload, servers=servers)], **settings)


def runs(scenario, seeds, policy="priced"):
    if isinstance(policy, str):
        return [simulate(scenario.replace(seed=seed, policy=policy)) for seed in seeds]
    return [simulate(scenario.replace(seed=seed), policy=policy) for seed in seeds]


def mean(results, figure):
    """Over the seeds, for each epoch."""
    return np.mean([getattr(result, figure) for result in results], axis=0)


def against_best_threshold(name, scenario, seeds) -> Row:
    thresholds = cooperative_thresholds(scenario)

    def best_threshold(scenario, rng):
        policy = Greedy(scenario, rng)
        policy.set_thresholds(*thresholds)
        return policy

    priced = runs(scenario, seeds)
    gains, best = mean(priced, "gain"), mean(runs(scenario, seeds, best_threshold), "gain")
    late, whole = gains[-60:].mean() / best[-60:].mean(), gains.mean() / best.mean()
    emergencies = mean(priced, "emergency_rate").mean()
    equilibrium = mean(runs(scenario, seeds, "dyprog"), "gain").mean()
    text = (
        f"{name}: {late:.1%} late, {whole:.1%} whole, emergencies {emergencies:.2%}, "
        f"{gains.mean() / equilibrium:.2f}x the equilibrium"
    )
    return text, late >= 0.95 and whole >= 0.90 and emergencies <= 0.005


def gain(workloads, seeds, _) -> Iterator[Row]:
    """Of the best randomised common threshold's: >= 95% late, >= 90% whole; emergencies <= 0.5%"""
    for name, workload in workloads.items():
        if not isinstance(workload, Queue):
            yield against_best_threshold(name, rack(workload), seeds)


def unseen(_, seeds, __) -> Iterator[Row]:
    """The same on workloads, scales, sizes and budgets drawn from the first seed"""
    rng = np.random.default_rng(seeds[0])
    for number in range(12):
        scale, spread = 10 ** rng.uniform(-3, 3), 10 ** rng.uniform(-1.3, 0.3)
        if number % 2:
            states = rng.integers(2, 30)
            moves = rng.dirichlet(np.full(states, 0.5), states) + rng.choice([0, 9]) * np.eye(
                states
            )
            gains = scale * rng.lognormal(0, spread, states)
            workload = Chain(gains=gains, transitions=moves / moves.sum(axis=1, keepdims=True))
        else:
            phases = rng.lognormal(0, spread, 300) * (rng.random(300) > rng.uniform(0, 0.3))
            workload = Trace(gains=np.repeat(phases, rng.integers(1, 20)), scale=1 / scale)
        servers, epsilon = int(rng.integers(700, 3000)), float(rng.choice([0.7, 1, 2, 8]))
        name = f"{type(workload).__name__} x{scale:.2g}, N={servers}, epsilon={epsilon:g}"
        scenario = rack(workload, servers, privacy=Privacy(epsilon=epsilon))
        yield against_best_threshold(name, scenario, seeds)


def queues(workloads, seeds, options) -> Iterator[Row]:
    """Queues no longer than under pacs, and settled within 10 epochs"""
    for name, arrivals in ARRIVALS_BEFORE_A_CHANGE.items():
        if name not in workloads:
            continue
        lighter = partial(rack, workloads[name].replace(arrival_rate=arrivals))
        change = partial(Change, epoch=CHANGE_EPOCH)
        for case, scenario in {
            "steady": rack(workloads[name]),
            "arrivals +30%": lighter(changes=[change(arrival_factor=1.3)]),
            "service -33%": lighter(changes=[change(service_factor=2 / 3)]),
        }.items():
            since = slice(CHANGE_EPOCH if scenario.changes else 0, None)
            priced = runs(scenario, seeds)
            lengths = np.array([result.queue_length[since] for result in priced])
            pacs = mean(runs(scenario, seeds[: options.pacs_seeds], "pacs"), "queue_length")[since]
            settled, emergencies = settling_epochs(lengths), mean(priced, "emergency_rate").mean()
            text = (
                f"{name} {case}: {lengths.mean():.2f} tasks (pacs {pacs.mean():.2f}), settled in "
                f"{settled}, then {lengths[:, 10:].mean():.2f} (pacs {pacs[10:].mean():.2f}), "
                f"emergencies {emergencies:.2%}"
            )
            yield text, lengths.mean() <= pacs.mean() and settled <= 10 and emergencies <= 0.005


def settling_epochs(lengths):
    """The epochs before the seeds' median first stays within 10% of its last level for five."""
    typical = np.median(lengths, axis=0)
    near = abs(typical / np.median(typical[-30:]) - 1) <= 0.1
    return next((epoch for epoch in range(len(near)) if near[epoch : epoch + 5].all()), len(near))


def noise(*_) -> Iterator[Row]:
    """Sigma <= 0.021 at N = 1,000 and K = 120"""
    sigma = Priced(rack("M1"), np.random.default_rng()).sigma
    yield f"sigma {sigma:.4f}", sigma <= 0.021


def small(workloads, seeds, _) -> Iterator[Row]:
    """Gain >= 95% of rota's on every workload, and emergencies <= 0.5%"""
    for servers in (20, 40, 100, 200, 300, 400, 500):
        shares, emergencies = {}, 0.0
        for name, workload in workloads.items():
            if not isinstance(workload, Queue):
                priced, rota = (runs(rack(workload, servers), seeds, p) for p in ("priced", "rota"))
                shares[name] = mean(priced, "gain").mean() / mean(rota, "gain").mean()
                emergencies = max(emergencies, mean(priced, "emergency_rate").mean())
        worst = min(shares, key=shares.get)
        text = (
            f"N={servers}: median {np.median(list(shares.values())):.1%}, "
            f"worst {shares[worst]:.1%} ({worst}), most emergencies {emergencies:.2%}"
        )
        yield text, shares[worst] >= 0.95 and emergencies <= 0.005


class SparedTheFine(Priced):
    """Tenants with a fixed threshold keep to their turns. Others would only lose by the fine."""

    def play(self, game, rounds):
        now, bulletin, thresholds = game.rack[0], self.mechanism.bulletin, game.kinds["threshold"]
        chosen, seats = thresholds.copy(), game.kinds["first"]
        for _ in range(rounds):
            on_turn = bulletin.on_turn(seats, now["round"], now["since_recovery"])
            thresholds[:] = np.where(on_turn | np.isnan(chosen), chosen, np.inf)
            super().play(game, 1)
        thresholds[:] = chosen


def selfish(workloads, seeds, _) -> Iterator[Row]:
    """A tenant that switches to its best fixed threshold raises its utility by <= 2%"""
    for name, workload in workloads.items():
        if isinstance(workload, Queue):
            thresholds = np.array([0, 1, 2, 3, 4, 6, 8, 11, 15, 20])
        else:
            gains = workload.scaled_gains if isinstance(workload, Trace) else workload.gains
            levels = np.quantile(np.unique(gains), np.arange(10) / 10, method="higher")
            thresholds = levels * (1 - 1e-6)
        rises = [best_rise(workload, servers, thresholds, seeds) for servers in (1000, 40)]
        yield f"{name}: {rises[0]:+.1%} at N=1000, {rises[1]:+.1%} at N=40", max(rises) <= 0.02


def best_rise(workload, servers, thresholds, seeds):
    """A server for each threshold, compared with itself as a learner on the same draws."""

    def lead_over_the_rest(thresholds, policy):
        tenants = [Tenants(workload=workload, servers=servers - len(thresholds))]
        tenants += [Tenants(workload=workload, servers=1, threshold=t) for t in thresholds]
        utility = mean(runs(Scenario(tenants=tenants), seeds, policy), "tenant_utility").mean(0)
        return (utility[1:] - utility[0]) / abs(utility[0])

    learning = lead_over_the_rest([None] * len(thresholds), Priced)
    return (lead_over_the_rest(thresholds.tolist(), SparedTheFine) - learning).max()


def mixed(workloads, seeds, _) -> Iterator[Row]:
    """No kind of tenant has less utility than under the equilibrium"""
    mixes = ["M1 M2 M3 M4 M5 M6 M7 M8", "M3 M7", "M2 M6 Q1 Q3", "S1 S2 S3 S4 S5", "M4 S3 S4 Q2 Q4"]
    for names in map(str.split, mixes):
        if workloads.keys() >= set(names):
            tenants = [Tenants(workload=workloads[n], servers=1000 // len(names)) for n in names]
            priced, equilibrium = (
                mean(runs(Scenario(tenants=tenants), seeds, policy), "tenant_utility").mean(0)
                for policy in ("priced", "dyprog")
            )
            pairs = zip(names, priced, equilibrium, strict=True)
            text = ", ".join(f"{name} {ours:.3f} ({theirs:.3f})" for name, ours, theirs in pairs)
            yield text, bool((priced >= equilibrium).all())


def speed(*_) -> Iterator[Row]:
    """>= 30 million learning agent-steps/s, and a million servers in under 2 GB"""
    for name in ("M4", "Q2"):
        for servers, epochs in ((1000, 120), (1_000_000, 4)):
            rate = runs(rack(name, servers, epochs=epochs), [0])[0].agent_steps_per_second
            yield f"{name}, N={servers:,}: {rate / 1e6:.0f} million agent-steps/s", rate >= 30e6
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    yield f"peak memory {peak_gb:.2f} GB", peak_gb < 2


PARTS = {p.__name__: p for p in (gain, unseen, queues, noise, small, selfish, mixed, speed)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder that holds spark-gains/")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--workloads", nargs="+", choices=[*BUILT_IN, *SPARK], help="default: all")
    parser.add_argument("--seeds", type=int, default=10, help="runs to average")
    parser.add_argument(
        "--pacs-seeds", type=int, default=3, help="the same for pacs, which is slow"
    )
    parser.add_argument("--first-seed", type=int, default=1000, help="also draws `unseen`")
    options = parser.parse_args()
    workloads = dict(BUILT_IN)
    for name, file in SPARK.items() if options.data else ():
        workloads[name] = Trace(gains=read_gains(options.data / "spark-gains" / f"{file}.csv"))
    workloads = {n: w for n, w in workloads.items() if n in (options.workloads or workloads)}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    missed = 0
    for part in options.only:
        print(f"{part}: {PARTS[part].__doc__}")
        for text, met in PARTS[part](workloads, seeds, options):
            print(f"  {'met   ' if met else 'MISSED'} {text}", flush=True)
            missed += not met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
