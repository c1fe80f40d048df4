"""`wattpace rack demo`."""

import signal
import sys

from wattpace.cli.output import print_json, print_table
from wattpace.cli.server.machine_options import Json
from wattpace.errors import needs_extra
from wattpace.notes import say
from wattpace.units import parse_seconds


def rack_demo(*, agents: int = 8, seconds: str = "20", json: Json = False) -> None:
    """Run a real coordinator and real agents on loopback, each governing a modelled server.

    Args:
        agents: How many tenants, each with one server and one agent process.
        seconds: How long to run, rounded up to whole epochs, which take 2 s for each 40 agents.
    """
    duration_s = parse_seconds(seconds, "--seconds")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with needs_extra("service"):
        from wattpace.service.demo import run_demo

        result = run_demo(agents, duration_s, say)
    if json:
        print_json(result)
        return
    print_table(
        "What each tenant was billed, from the provider's meters",
        ["tenant", "sprints", "out of turn", "unmetered rounds", "owed"],
        (
            "{tenant} {sprints} {out_of_turn} {unmetered} {amount:.2f}".format_map(row).split()
            for row in result["tenants"]
        ),
    )
    print(
        "\nAgents: {agents}. Sprints: {sprints}. Emergencies: {emergencies}. "
        "The modelled rack peaked at {peak_w:,.0f} W of its {rating_w:,.0f} W.\n"
        "Epochs that published a noised fraction: {epochs_released}, at ε = {epsilon:g}. "
        "With no tolerance for emergencies, sprints go by free turns.".format_map(result)
    )
