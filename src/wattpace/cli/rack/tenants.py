"""`wattpace rack tenants`."""

from wattpace.cli.output import print_json, print_table
from wattpace.cli.rack.options import RackFile, provider_files
from wattpace.cli.server.machine_options import Json
from wattpace.service.coordinator.members import Roster, list_tenants, list_tokens


def rack_tenants(config: RackFile, /, *, json: Json = False) -> None:
    """List the tenants, their power and their balances, and the provider's tokens."""
    with provider_files(config) as (settings, ledger):
        tenants, tokens = list_tenants(ledger), list_tokens(ledger)
        roster = Roster(ledger, Roster.current_ids(ledger))
    safe_seats = roster.seats_within(settings.rating)
    if json:
        print_json({"safe_seats": safe_seats, "tenants": tenants, "tokens": tokens})
        return
    print_table(
        f"{safe_seats} of {len(roster)} servers can sprint at once within {settings.rating:,g} W",
        ["tenant", "servers", "nominal W", "sprint W", "balance owed"],
        (
            [
                row["name"],
                str(row["servers"] or "revoked"),
                *(f"{row[column]:,.0f}" for column in ("nominal_w", "sprint_w")),
                f"{row['balance']:,.2f}",
            ]
            for row in tenants
        ),
    )
    for token in tokens:
        print("A {role} token is named {name!r}.".format_map(token))
