"""`wattpace rack statements`."""

import csv
import math
import sys
from datetime import UTC, datetime
from itertools import chain

from wattpace.cli.output import print_json
from wattpace.cli.rack.options import RackFile, provider_files
from wattpace.cli.server.machine_options import Json
from wattpace.errors import InputError
from wattpace.files.results import spreadsheet_cell
from wattpace.notes import say
from wattpace.service.coordinator.accounts import statements


def rack_statements(
    config: RackFile,
    /,
    *,
    tenant: str | None = None,
    since: str | None = None,
    until: str | None = None,
    by_epoch: bool = False,
    json: Json = False,
) -> None:
    """Print as CSV what each tenant owes. An amount below zero is paid to the tenant.

    Args:
        tenant: Only this one. Send a tenant nothing but its own statement.
        since: Only epochs that ended at or after this, such as 2027-03-01. UTC unless it says.
        until: Only epochs that ended before this.
        by_epoch: A row for each epoch, with its prices, in place of totals.
    """
    since_ms = _milliseconds(since, "--since") if since else 0
    until_ms = _milliseconds(until, "--until") if until else math.inf
    with provider_files(config) as (_, ledger):
        rows = statements(
            ledger, tenant=tenant, since_ms=since_ms, until_ms=until_ms, by_epoch=by_epoch
        )
        if json:
            print_json({"statements": list(rows)})
        elif first := next(rows, None):
            writer = csv.writer(sys.stdout)
            writer.writerow(first)
            writer.writerows(map(spreadsheet_cell, row.values()) for row in chain([first], rows))
        else:
            say("no epoch with charges ended in that time")


def _milliseconds(text: str, place: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{place} is {text!r}: give a time such as 2027-03-01T12:00") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
