"""`wattpace doctor`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wattpace.cli.output import print_json
from wattpace.cli.server.machine_options import Json, Root
from wattpace.machine.survey import survey

_VALUES_LISTED = 4


def doctor(*, root: Root = Path("/"), json: Json = False) -> None:
    """Show what this machine offers, and the remedy for what it lacks. Writes nothing."""
    facts = survey(root)
    if json:
        print_json(facts)
    else:
        print(*_in_words(facts), sep="\n")


def _in_words(facts: Mapping[str, Any]) -> Iterator[str]:
    yield "CPUs: {cpus} ({online}), cores: {cores}, sockets: {sockets}".format_map(facts)
    yield f"Granted to this process: CPUs {facts['granted']}"
    if driver := facts["cpufreq"]["driver"]:
        yield f"Frequency driver: {driver}"
    yield f"Progress: {facts['progress']}{' (a fallback)' * (facts['progress'] == 'cpu-time')}"
    yield f"RAPL backstop: {'yes' if facts['backstop'] else 'no'}"
    sensors = {s["name"]: s["covers"] + " (the default)" * s["default"] for s in facts["sensors"]}
    knobs = {name: _values_in_words(values) for name, values in facts["knobs"].items()}
    for title, entries in ("Knobs", knobs), ("Sensors", sensors), ("Lacks", facts["lacks"]):
        yield f"\n{title}{'' if entries else ': none'}"
        width = max(map(len, entries), default=0)
        yield from (f"  {name:{width}}  {text}" for name, text in entries.items())


def _values_in_words(values: Sequence[float]) -> str:
    if len(values) <= _VALUES_LISTED:
        return ", ".join(f"{value:g}" for value in values)
    return f"{values[0]:g} to {values[-1]:g}, {len(values)} values"
