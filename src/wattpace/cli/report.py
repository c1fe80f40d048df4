"""`wattpace report`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.output import print_json
from wattpace.report import write_report


def report(
    folder: Annotated[Path, Parameter(help="A results folder, as --out wrote it.")],
    /,
    *,
    json: Annotated[bool, Parameter(help="Print one JSON object.")] = False,
) -> None:
    """Write the HTML page for a results folder."""
    page = write_report(folder)
    if json:
        print_json({"report": str(page)})
    else:
        print(page)
