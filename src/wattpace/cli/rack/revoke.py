"""`wattpace rack revoke`."""

from wattpace.cli.rack.options import RackFile, provider_files
from wattpace.notes import say
from wattpace.service.coordinator.members import Role, revoke


def rack_revoke(config: RackFile, name: str, /, *, role: Role = "tenant") -> None:
    """Revoke a token at once. A tenant also loses its seats when the epoch ends.

    Args:
        name: The tenant, or the token's name.
        role: Whose token it is.
    """
    with provider_files(config) as (_, ledger):
        revoke(ledger, role, name)
    say(f"revoked the {role} {name!r}")
