"""`wattpace node`."""

from contextlib import closing
from pathlib import Path

from wattpace.cli.server.governing_options import (
    NO_MACHINE,
    NO_TARGET,
    MachineFlags,
    TargetFlags,
    use_one_thread,
)
from wattpace.cli.server.machine_options import StateDir
from wattpace.errors import InputError, needs_extra
from wattpace.units import parse_seconds, parse_watts


def node(
    *,
    token_file: Path,
    worst_case: str | None = None,
    listen: str = "127.0.0.1:8760",
    certificate: Path | None = None,
    key: Path | None = None,
    restore_after: str = "60s",
    work: TargetFlags = NO_TARGET,
    hardware: MachineFlags = NO_MACHINE,
    state_dir: StateDir = None,
) -> None:
    """Let a cluster's governor turn this machine's knobs, within --floor and --ceiling.

    Args:
        token_file: Holds the token that the governor must send. Made if it is missing.
        worst_case: The most that the sensor could read ungoverned. Default: the model's --peak.
        listen: HOST:PORT. Beyond loopback it needs a certificate.
        certificate: A PEM certificate, to serve with TLS.
        key: Its PEM key.
        restore_after: How long a safe setting is held once the governor or this process is gone.
    """
    use_one_thread()
    with needs_extra("service"):
        from wattpace.circuit.node import run_node
        from wattpace.transport.serving import Listener
        from wattpace.transport.token_files import read_or_make_token

    target = work.target(hardware, 1.0, state_dir)
    worst_case = worst_case or (hardware.peak if hardware.sensor == ["model"] else None)
    if worst_case is None:
        raise InputError(
            "--worst-case is missing: give the most that this node's sensor could read, such as "
            "--worst-case 350W. The governor counts that while the node is silent"
        )
    worst_case_w = parse_watts(worst_case, "--worst-case")
    restore_after_s = parse_seconds(restore_after, "--restore-after")
    with closing(Listener(listen, certificate, key)) as listener:
        token = read_or_make_token(token_file)
        run_node(
            target, listener, token, worst_case_w=worst_case_w, restore_after_s=restore_after_s
        )
