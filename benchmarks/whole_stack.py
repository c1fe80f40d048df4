"""The whole stack on traces, against an even split of the same budget under the modelled RAPL.

    python benchmarks/whole_stack.py DATA/hibench/*.csv.gz

The live coordinator and the agents' deciders run on a simulated clock, over replayed servers that
repeat their jobs without a pause. As in the sprinting game, a sprint draws twice the nominal power
and the breaker lets a quarter of the servers sprint. A job's work is its progress times its
shortest recorded time, so that a second at its best setting is worth the same for every job.

"With oracles" is sprinting's share if every server knew its fastest setting under each cap and
took all its turns. Under 1, it shows that the jobs gain less from a sprint than they lose to the
reserve, however well they are governed.
"""

import argparse
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from wattpace.cli.output import print_table
from wattpace.replay.baselines import ModelledRapl
from wattpace.replay.models import load_traces
from wattpace.replay.stack import GovernedServer
from wattpace.service.agent.decider import Decider
from wattpace.service.announcements import Seat
from wattpace.service.coordinator.config import RackConfig
from wattpace.service.coordinator.ledger import open_ledger
from wattpace.service.coordinator.members import Server, add_tenants
from wattpace.service.coordinator.rack import Rack

PERCENTILES = (40, 60, 80)  # of all settings' peak power: the span of the SCOPE thesis's caps
SPRINT_OVER_NOMINAL, SPRINTING_SHARE = 2.0, 0.25


def even_split(jobs, budget_w, seconds, policy):
    """Returns the servers, and the rack's watts in each second."""
    servers = [GovernedServer(job, budget_w, seed, policy) for seed, job in enumerate(jobs)]
    watts = [sum(one.run_a_second(budget_w).watts for one in servers) for _ in range(seconds)]
    return servers, watts


def caps_w(budget_w):
    """The nominal and sprint caps that come to the budget when all turns are taken."""
    nominal_w = budget_w / (1 + SPRINTING_SHARE * (SPRINT_OVER_NOMINAL - 1))
    return nominal_w, SPRINT_OVER_NOMINAL * nominal_w


def share_with_oracles(jobs, budget_w):
    even, nominal, sprint = (
        sum(job.lengths_s.min() / job.lengths_s[job.fastest_under(cap_w)] for job in jobs)
        for cap_w in (budget_w, *caps_w(budget_w))
    )
    return (nominal + SPRINTING_SHARE * (sprint - nominal)) / even


def sprinting(jobs, budget_w, seconds, settings):
    """The same, with a coordinator that has the rack's budget as its rating."""
    nominal_w, sprint_w = caps_w(budget_w)
    config = RackConfig(rating=budget_w * len(jobs), **settings)
    servers = [GovernedServer(job, nominal_w, seed) for seed, job in enumerate(jobs)]
    deciders = [Decider(seed=seed) for seed in range(len(jobs))]
    names, rng = list(map(str, range(len(jobs)))), np.random.default_rng(0)
    totals_w, loads, sprints = [], [0.0] * len(jobs), [False] * len(jobs)
    with TemporaryDirectory() as folder, open_ledger(Path(folder, "db"), create=True) as ledger:
        add_tenants(ledger, config, {name: [Server(name, nominal_w, sprint_w)] for name in names})
        rack = Rack(config, ledger, 0, lambda count, scale: round(rng.normal(count, scale)))
        for second in range(seconds):
            rack.advance(second)
            now, bulletin = rack.published.round, rack.published.bulletin
            if now.state != "open":
                sprints = [False] * len(jobs)
            elif second % config.round == 0:
                sprints = [
                    decider.decide(now, Seat(seat, nominal_w, sprint_w, bulletin), loads[seat])
                    for seat, decider in enumerate(deciders)
                ]
            held_w = [sprint_w if sprint else nominal_w for sprint in sprints]
            watts = [one.run_a_second(cap).watts for one, cap in zip(servers, held_w, strict=True)]
            loads = np.divide(watts, held_w)  # a job that presses on its cap has more to gain
            rack.record(dict(zip(names, watts, strict=True)), second + 0.5)
            totals_w.append(sum(watts))
    return servers, totals_w


def measure(traces, servers, seconds, settings, percentiles):
    """A row for each budget."""
    jobs = list(islice(cycle(traces), servers))
    peaks_w = np.concatenate([trace.peaks_w for trace in traces])
    for budget_w in np.percentile(peaks_w, percentiles):
        runs = (
            even_split(jobs, budget_w, seconds, ModelledRapl),
            even_split(jobs, budget_w, seconds, None),
            sprinting(jobs, budget_w, seconds, settings),
        )
        rapl, governed, whole = (
            sum(one.jobs_done * job.lengths_s.min() for one, job in zip(run, jobs, strict=True))
            for run, _ in runs
        )
        over = [100 * np.mean(np.array(watts) > budget_w * servers) for _, watts in runs]
        shares = governed / rapl, whole / governed, share_with_oracles(jobs, budget_w)
        yield budget_w, whole / rapl, *shares, over[0], over[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("traces", nargs="+", help="trace files, or model:server")
    parser.add_argument("--servers", type=int, default=20)
    parser.add_argument("--seconds", type=int, default=600, help="simulated, learning included")
    parser.add_argument("--percentiles", type=float, nargs="+", default=PERCENTILES)
    parser.add_argument("--set", nargs="+", default=[], help="the coordinator's KEY=VALUE")
    options = parser.parse_args()
    with threadpool_limits(1):
        traces = load_traces(options.traces)
        settings = dict(pair.split("=") for pair in options.set)
        rows = list(
            measure(traces, options.servers, options.seconds, settings, options.percentiles)
        )
    ratios = np.exp(np.log(np.array(rows)[:, 1:5]).mean(axis=0))
    print_table(
        f"Work over an even split under the modelled RAPL: {options.servers} replayed servers",
        [
            "watts a server",
            "whole stack",
            "governor's share",
            "sprinting's share",
            "with oracles",
            "% of time over the rating: RAPL",
            "whole stack",
        ],
        [
            *([f"{row[0]:.0f}", *(f"{figure:.2f}" for figure in row[1:])] for row in rows),
            ["geometric mean", *(f"{ratio:.2f}" for ratio in ratios)],
        ],
    )


if __name__ == "__main__":
    main()
