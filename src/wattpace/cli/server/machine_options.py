"""Options that the commands which touch a machine share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Root = Annotated[
    Path, Parameter(help="Where sys/devices and sys/class are found, for containers and tests.")
]
StateDir = Annotated[
    Path | None,
    Parameter(
        help="Where journals and remembered jobs are kept. Default: $WATTPACE_STATE_DIR, "
        "or /var/lib/wattpace for root and ~/.local/state/wattpace for others."
    ),
]
Json = Annotated[bool, Parameter(help="Print one JSON object.")]
