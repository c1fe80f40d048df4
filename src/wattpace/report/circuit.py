"""What the page says about a circuit: a head's results, and the demo's model."""

from collections import Counter
from dataclasses import replace
from typing import Any

from wattpace.files.results import ResultsFolder, Row
from wattpace.report.content import Chart, Section, Table, number

_MOST_PANELS = 24


def with_nodes(run: Section, folder: ResultsFolder, summary: dict[str, Any]) -> Section:
    """A head's run, with its limits and nodes after the whole circuit's power."""
    nodes, limits = (_by_name(folder.read_table(name)) for name in ("nodes", "limits"))
    blocks = [_panels("Each limit", limits, "cap_w", "cap")] if len(limits) > 1 else []
    blocks.append(_panels("Each node", nodes, "lease_w", "lease"))
    means = [
        {"name": name, "under": rows[-1]["under"]}
        | {column: _mean(rows, column) for column in ("watts", "lease_w")}
        | {"states": _shares([row["state"] for row in rows])}
        for name, rows in nodes.items()
    ]
    headings = {"name": "node", "under": "under", "watts": "watts", "lease_w": "lease"}
    table = Table("Means by node", means, headings | {"states": "time in each state"})
    title = f"A circuit under a cap of {number(summary['cap_w'], ' W')}"
    lead = run.lead if summary["command"] else f"The watts cover {summary['sensor']['covers']}."
    return replace(
        run, title=title, lead=lead, blocks=[run.blocks[0], *blocks, table, *run.blocks[1:]]
    )


def modelled_circuit(folder: ResultsFolder, summary: dict[str, Any]) -> list[Section]:
    """The demo's."""
    ways = [row | {"work": 100 * row["work"]} for row in summary["ways"]]
    total = Chart("The circuit's watts", folder.read_table("totals"), "steps", "second", "watts")
    section = Section(
        title=f"A circuit of {summary['servers']} servers under {number(summary['cap_w'], ' W')}",
        basis="Simulated on modelled servers",
        lead="Work comes and goes on each server. Leases move the watts to where it is, and an "
        "even split leaves them where they are.",
        blocks=[
            Table(
                "Ways of sharing the cap",
                ways,
                {
                    "way": "way",
                    "work": "% of the ideal's work",
                    "worst_second": "worst second ÷ cap",
                },
                "One setting gives all servers one CPU quota. The ideal knows every demand.",
            ),
            replace(total, x_label="seconds", y_label="watts", series="way", limit="cap_w"),
            _panels("Each server", _by_name(folder.read_table("nodes")), "lease_w", "lease"),
        ],
    )
    return [section]


def _by_name(rows: list[Row]) -> dict[str, list[Row]]:
    named: dict[str, list[Row]] = {}
    for row in rows:
        name = row["name"]
        named.setdefault(name if isinstance(name, str) else f"{name:.15g}", []).append(row)
    return named


def _panels(title: str, named: dict[str, list[Row]], bound: str, bound_name: str) -> Chart:
    rows = [row | {"name": name} for name in list(named)[:_MOST_PANELS] for row in named[name]]
    caption = f"These are the first {_MOST_PANELS}." * (len(named) > _MOST_PANELS)
    chart = Chart(title, rows, "steps", "second", "watts", "seconds", "watts", caption)
    return replace(chart, panel="name", limit=bound, limit_name=bound_name)


def _mean(rows: list[Row], column: str) -> float | None:
    known = [row[column] for row in rows if row[column] is not None]
    return sum(known) / len(known) if known else None


def _shares(states: list[str]) -> str:
    return ", ".join(f"{state} {n / len(states):.0%}" for state, n in Counter(states).most_common())
