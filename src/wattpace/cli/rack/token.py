"""`wattpace rack token`."""

from wattpace.cli.rack.options import RackFile, provider_files
from wattpace.service.coordinator.members import Role, issue_token


def rack_token(config: RackFile, name: str, /, *, role: Role) -> None:
    """Print a new token, in place of any earlier one of this name and role.

    Args:
        name: What the token is for, or the tenant.
        role: A provider pushes readings and signals emergencies. A viewer only reads the status
            page and the metrics.
    """
    with provider_files(config, create=True) as (_, ledger):
        print(issue_token(ledger, role, name))
