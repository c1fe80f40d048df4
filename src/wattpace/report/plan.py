"""What the page says about a plan for a rack."""

import math
from typing import Any

from wattpace.files.results import ResultsFolder
from wattpace.report.content import Chart, Section, Table, number
from wattpace.units import spell_seconds

WAYS = {"even": "even split", "sprinting": "sprinting", "shared": "shared budget"}
_SERVERS_SHOWN = 10


def plan_sections(folder: ResultsFolder, summary: dict[str, Any]) -> list[Section]:
    """The three ways of sharing, the rack's watts, and the servers that lose most."""
    rating_kw, served = summary["rating_w"] / 1000, summary["served"]
    time_unit, unit_s = ("days", 86_400) if summary["duration_s"] > 3 * 86_400 else ("hours", 3600)
    totals = [
        {"time": row["second"] / unit_s, "kw": row["watts"] and row["watts"] / 1000}
        | {"rating": rating_kw}
        for row in folder.read_table("rack")
    ]
    curves = [
        {"way": WAYS[way], "kw": row["rating_w"] / 1000, "served": 100 * row[way]}
        for way in ("even", "shared")
        for row in folder.read_table("ratings")
    ]
    curves.append({"way": "sprinting", "kw": rating_kw, "served": 100 * served["sprinting"]})
    ways = [
        {
            "way": name,
            "served": math.floor(1000 * served[way] + 1e-6) / 10,  # 99.96 is not 100
            "over": 100 * summary["time_over_rating"][way],
            "more": summary["more_servers"][way],
        }
        for way, name in WAYS.items()
    ]
    servers = [
        row | {"over": 100 * row["time_over_even_split"], "stood_in": 100 * row["stood_in"]}
        for row in folder.read_table("servers", text=["server"])
        if row["time_over_even_split"]
    ]
    section = Section(
        title=f"{summary['servers']:,} servers under {rating_kw:,.6g} kW",
        basis=summary["basis"],
        lead=summary["advice"],
        facts={
            "recording": spell_seconds(summary["duration_s"]),
            "a reading every": spell_seconds(summary["step_s"]),
            "mean draw": number(summary["mean_w"] / 1000, " kW"),
            "peak draw": number(summary["peak_w"] / 1000, " kW"),
            "over the rating, uncapped": number(100 * summary["time_over_rating"]["uncapped"], "%"),
            "a server's idle": number(summary["idle_w"], " W"),
        },
        notes=[f"{note[0].upper()}{note[1:]}." for note in summary["notes"]],
        blocks=[
            Table(
                "Three ways to share the rating",
                ways,
                {
                    "way": "way",
                    "served": "% of demand served",
                    "over": "% of time over the rating",
                    "more": f"more servers at a loss of {summary['most_loss']:.0%}",
                },
                "Demand is the watts above idle. An even split caps every server alike. Sprinting "
                "is for tenants who keep their loads private, and is simulated with the "
                "coordinator's own mechanism. A shared budget is the best that one operator could "
                "do. A negative number of servers would have to go.",
            ),
            Chart(
                "What other ratings would serve",
                curves,
                "lines",
                *("kw", "served", "rating in kW", "% of demand served"),
                series="way",
            ),
            Chart(
                "The rack's draw with no cap",
                totals,
                "lines",
                *("time", "kw", time_unit, "kW"),
                caption="The highest total in each stretch, under the rating as a dashed cap. "
                "Spikes between readings are not seen.",
                limit="rating",
            ),
            Table(
                "The servers that an even split holds back most",
                sorted(servers, key=lambda row: (-row["over"], -row["mean_w"]))[:_SERVERS_SHOWN],
                {
                    "server": "server",
                    "mean_w": "mean watts",
                    "peak_w": "peak watts",
                    "over": "% of time held back",
                    "stood_in": "% of readings stood in for",
                },
            ),
        ],
    )
    return [section]
