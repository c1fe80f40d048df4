"""`wattpace demo`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from wattpace.circuit.demo import CAP_W, demo_circuit
from wattpace.cli.output import print_json, print_table, progress
from wattpace.cli.rack.simulate import save_rack
from wattpace.cli.replay import print_comparison
from wattpace.files.results import ResultsFolder
from wattpace.rack import Scenario, simulate
from wattpace.replay.comparison import compare
from wattpace.replay.models import load_traces
from wattpace.replay.protocol import protocol_cases
from wattpace.report import write_report
from wattpace.tuner import DEFAULT_POLICY

_SERVER_POLICIES = (DEFAULT_POLICY, "scope", "static", "oracle")


def demo(
    *,
    out: Annotated[Path, Parameter(help="The results folder.")] = Path("wattpace-demo"),
    json: Annotated[bool, Parameter(help="Print one JSON object.")] = False,
) -> None:
    """Try a server, a circuit and a rack on built-in models, and write a report."""
    folder = ResultsFolder.create(out)
    with progress("A modelled server") as report:
        cases = protocol_cases(load_traces(["model:server"]), ["p60"], starts_of_each_kind=1)
        server = compare(cases, _SERVER_POLICIES, progress=report)
    server.save(ResultsFolder.create(out / "server"))

    circuit = demo_circuit(ResultsFolder.create(out / "circuit"))

    rack_folder = ResultsFolder.create(out / "rack")
    with progress("A simulated rack") as report:
        scenario = Scenario.model_validate({"tenants": [{"workload": "M4"}]})
        save_rack(rack_folder, simulate(scenario, progress=report))
    rack = rack_folder.read_table("policies")

    server_summary = server.summary()
    summary = {"server": server_summary["results"], "circuit": circuit, "rack": rack}
    folder.write_summary("demo", summary)
    page = write_report(out)
    if json:
        print_json(summary | {"report": str(page)})
        return
    print("A two-socket server runs twelve jobs, each under a cap, from safe starts.")
    print_comparison(server_summary)
    print_table(
        f"\nSimulated: six servers, whose work comes and goes, share {CAP_W:,.0f} W.",
        ["way", "of the ideal's work", "worst second ÷ cap"],
        [[row["way"], f"{row['work']:.0%}", f"{row['worst_second']:.2f}"] for row in circuit],
    )
    print_table(
        "\nSimulated: 1,000 tenants share a breaker. dyprog is the PACS thesis's equilibrium.",
        ["policy", "gain", "emergencies"],
        [[row["policy"], f"{row['gain']:.3f}", f"{row['emergency_rate']:.2%}"] for row in rack],
    )
    print(f"\nReport: {page}")
