"""`wattpace profile`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from wattpace.cli.server.governing_options import (
    NO_MACHINE,
    Ceiling,
    Floor,
    MachineFlags,
    bounds_of,
    use_one_thread,
)
from wattpace.cli.server.machine_options import StateDir
from wattpace.errors import InputError


def profile(
    *command: str,
    out: Path,
    settings: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    hardware: MachineFlags = NO_MACHINE,
    floor: Floor = None,
    ceiling: Ceiling = None,
    plain_env: bool = False,
    state_dir: StateDir = None,
) -> int:
    """Record a trace for `replay`, under no cap: wattpace profile --out job.csv -- ./job.sh

    Args:
        command: The job, after --. It runs to its end once at each setting.
        out: The trace, as .csv or .csv.gz. One that was interrupted is resumed.
        settings: Record only so many, spread over all the knobs. Default: every setting.
        plain_env: Do not tell the JVM, OpenMP, Go and others how many CPUs there are.
    """
    use_one_thread()
    from wattpace.operate.profile import ProfileOptions, profile_job

    if out.exists() and not out.is_file():
        raise InputError(f"--out is {out}, which is not a plain file: name one such as job.csv")
    chosen = hardware.chosen(state_dir, bounds=bounds_of(floor, ceiling, keeps_usable=False))
    options = ProfileOptions(command, out, settings, chosen, widen=not plain_env)
    return profile_job(options)
