"""`wattpace rack account`."""

from contextlib import closing

from wattpace.cli.output import print_json, print_table
from wattpace.cli.rack.options import AgentFile
from wattpace.cli.server.machine_options import Json
from wattpace.service.agent.config import AgentConfig

_COLUMNS = {
    "ended": "{}",
    "price": "{:.4g}",
    "allowance": "{:.3g}",
    "sprints": "{}",
    "out_of_turn": "{}",
    "unmetered": "{}",
    "amount": "{:.2f}",
}


def rack_account(config: AgentFile, /, *, epochs: int = 10, json: Json = False) -> None:
    """Show a tenant its own charges, and how much privacy the published figures have spent.

    Args:
        epochs: How many of the latest to list.
    """
    with closing(AgentConfig.read(config).client()) as client:
        account = client.get("/v1/account", epochs=epochs)
    if json:
        print_json(account)
        return
    print_table(
        "{tenant} owes {balance:,.2f}".format_map(account),
        [name.replace("_", " ") for name in _COLUMNS],
        ([form.format(row[name]) for name, form in _COLUMNS.items()] for row in account["epochs"]),
    )
    privacy = account["privacy"]
    limit = f"of {most:g}" if (most := privacy["lifetime_epsilon"]) else "with no limit set"
    print(
        "\nPrivacy spent, at δ = {delta:g}: ε = {window_spent:.3g} of {epsilon:g} in the last "
        "{window_s:,g} s, and {total_spent:.3g} in all".format_map(privacy),
        limit,
    )
