"""`wattpace rack emergency`."""

from wattpace.cli.rack.options import RackFile, provider_files
from wattpace.notes import say


def rack_emergency(config: RackFile, /, *, recovery: str | None = None) -> None:
    """Stop all sprints now. A coordinator that is not running begins the recovery when it starts.

    Args:
        recovery: For how long, such as 15min. It cannot be cut short. Default: as configured.
    """
    with provider_files(config) as (settings, ledger):
        recovery_s = (settings.replace(recovery=recovery) if recovery else settings).recovery
        ledger.raise_alarm(recovery_s)
    say(f"sprints stop now, and stay stopped for {recovery_s:g} s after this round")
