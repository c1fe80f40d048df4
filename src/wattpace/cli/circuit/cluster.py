"""`wattpace cluster`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.server.governing_options import (
    NO_CAP,
    NO_TUNING,
    NO_VIEW,
    CapFlags,
    TuningFlags,
    ViewFlags,
    use_one_thread,
)
from wattpace.cli.server.machine_options import StateDir
from wattpace.cli.server.run import print_summary
from wattpace.errors import InputError


def cluster(
    *command: str,
    node: Annotated[list[str], Parameter(json_list=False)],
    token_file: Annotated[list[Path], Parameter(json_list=False)],
    ca_file: Path | None = None,
    mean: bool = False,
    caps: CapFlags = NO_CAP,
    tuning: TuningFlags = NO_TUNING,
    view: ViewFlags = NO_VIEW,
    out: Path | None = None,
    state_dir: StateDir = None,
) -> int:
    """Hold several nodes under one cap, until stopped or until a command ends.

    Args:
        command: After --, a command such as spark-submit. Its exit status becomes this one's.
        node: The URL of a `wattpace node`. Repeat it, or put commas between.
        token_file: Holds the nodes' token. Or repeat it, once for each node in their order.
        ca_file: The certificates to trust, in place of the system's.
        mean: Cap the nodes' mean watts, in place of their total.
        out: Write a results folder here, as `run` does.
    """
    use_one_thread()
    from wattpace.circuit.run import ClusterOptions, run_cluster
    from wattpace.job.process import inherited_environment

    urls = " ".join(node).replace(",", " ").split()
    if not urls:
        raise InputError("--node is empty: give a URL such as https://node1:8760")
    nodes = ClusterOptions(urls, token_file, ca_file, mean, command, inherited_environment(), out)
    with view.watchers() as watchers:
        summary = run_cluster(nodes, caps.daemon_options(tuning, watchers, state_dir))
    return print_summary(summary)
