"""`wattpace rack plan`."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from wattpace.cli.output import print_json, print_table
from wattpace.errors import InputError
from wattpace.files.export import read_export
from wattpace.files.results import ResultsFolder
from wattpace.notes import say
from wattpace.rack.planning import Demand, account, align, guess_idle_w, make_plan
from wattpace.rack.planning.powers import TOLERANCE
from wattpace.units import parse_watts, spell_seconds


def rack_plan(
    watts: Path,
    /,
    *,
    rating: str,
    idle: str | None = None,
    servers: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    tolerance: float = TOLERANCE,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Work out from servers' recorded watts what a rating would cost them.

    Args:
        watts: A CSV file with a column of times, and a column for each server or a row for each
            reading.
        rating: What the servers may draw together, such as 12kW.
        idle: What a server draws at rest. Default: the first percentile of the readings.
        servers: Only the servers named like this, such as 'r12-*'. It may be given more than once.
        tolerance: The share of rounds in which sprinting may take the rack over its rating.
        out: A folder for the report, and for a rack.toml to start from.
        json: Print one JSON object.
    """
    rating_w = parse_watts(rating, "--rating")
    idle_w = None if idle is None else parse_watts(idle, "--idle", zero_allowed=True)
    if not 0 <= tolerance < 1:
        raise InputError(f"--tolerance is {tolerance:g}: give a share from 0 to below 1")
    if out:
        _refuse_to_replace(out / "rack.toml")
    export = read_export(watts, servers or ())
    try:
        aligned, notes = align(export.servers, zero_is_real=idle_w == 0), export.notes
        del export  # a month of it takes as much memory again as the aligned watts
        notes += aligned.notes
        if idle_w is None:
            idle_w = guess_idle_w(aligned.watts)
            notes.append(f"took {idle_w:.4g} W for a server's idle power: --idle gives another")
        for note in notes:
            say(note)
        demand = Demand(aligned.watts, aligned.step_s, idle_w)
        plan = make_plan(demand, rating_w, tolerance)
    except InputError as error:
        raise InputError(f"{watts}: {error}") from error

    summary = account.summarise(plan, demand, rating_w) | {"stuck": aligned.stuck, "notes": notes}
    if out:
        from wattpace.report import write_report

        folder = ResultsFolder.create(out)
        folder.write_table("rack", account.over_time(aligned, demand))
        folder.write_table("ratings", account.by_rating(demand, rating_w))
        folder.write_table("servers", account.by_server(aligned, demand, rating_w))
        folder.write_summary("plan", summary)
        (out / "rack.toml").write_text(account.rack_toml(summary), encoding="utf-8")
        summary |= {"report": str(write_report(out)), "config": str(out / "rack.toml")}
    if json:
        print_json(summary)
    else:
        _print(summary)


def _refuse_to_replace(config: Path) -> None:
    """Only a file that an earlier plan wrote, and that nobody has changed, may be replaced."""
    if not config.exists():
        return
    with suppress(InputError, KeyError, TypeError, ValueError):
        if config.read_text("utf-8") == account.rack_toml(
            ResultsFolder(config.parent).read_summary()
        ):
            return
    raise InputError(f"{config} is not as a plan left it, and would be lost: name another --out")


def _print(summary: dict[str, Any]) -> None:
    over = summary["time_over_rating"]
    print_table(
        f"{summary['basis']}: {summary['servers']:,} servers for "
        f"{spell_seconds(summary['duration_s'])}, under {summary['rating_w']:,.0f} W. With no cap "
        f"they are over it for {over['uncapped']:.1%} of the time.",
        ["", "demand served", "time over the rating", "more servers at a loss of 1%"],
        [
            [
                way,
                f"{math.floor(1000 * served + 1e-6) / 1000:.1%}",
                f"{over[way]:.2%}",
                f"{summary['more_servers'][way]:+,}",
            ]
            for way, served in summary["served"].items()
        ],
    )
    print(summary["advice"])
    if "report" in summary:
        print(f"Report: {summary['report']}\nThe coordinator's configuration: {summary['config']}")
    else:
        print("Add --out DIR for a report and a rack.toml.")
