"""`wattpace rack emergency`."""

from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.rack.options import RackFile, provider_files
from wattpace.errors import InputError
from wattpace.notes import say
from wattpace.service.coordinator.ledger import ALL_CLEAR


def rack_emergency(
    config: RackFile,
    /,
    *,
    recovery: str | None = None,
    end: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Stop all sprints now. A coordinator that is not running begins the recovery when it starts.

    Args:
        recovery: For how long, such as 15min. Default: as configured.
        end: Instead, end the recovery with this round.
    """
    if end and recovery:
        raise InputError("--end and --recovery are both given: end it, and then call a shorter one")
    with provider_files(config) as (settings, ledger):
        recovery_s = (settings.replace(recovery=recovery) if recovery else settings).recovery
        ledger.raise_alarm(ALL_CLEAR if end else recovery_s)
    if end:
        say("any recovery ends with this round")
    else:
        say(
            f"sprints stop now, and stay stopped for {recovery_s:g} s after this round, "
            "unless you give --end"
        )
