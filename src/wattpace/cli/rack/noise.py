"""`wattpace rack noise`."""

from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.output import print_json, print_table
from wattpace.cli.server.machine_options import Json
from wattpace.errors import InputError
from wattpace.service.coordinator.budget import quote
from wattpace.service.coordinator.config import RackConfig

_EPSILONS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


def rack_noise(
    *,
    servers: int,
    epsilon: Annotated[list[float] | None, Parameter(json_list=False)] = None,
    delta: float = 1e-5,
    window: str = "24h",
    epoch: str = "10min",
    round: str = "10s",
    servers_per_tenant: int = 1,
    safe_fraction: float = 0.25,
    trip_fraction: float | None = None,
    json: Json = False,
) -> None:
    """Show the noise that a privacy budget needs, and whether a price can steer through it.

    Args:
        servers: How many share the breaker.
        epsilon: The budget for one window. Give several to compare them. Default: 0.25 to 8.
        delta: The chance that the guarantee fails.
        window: The time that the budget covers.
        epoch: The time between published figures.
        round: The length of a sprint.
        servers_per_tenant: The most that one tenant has.
        safe_fraction: The share of servers that can sprint at once within the rating.
        trip_fraction: The same for trips_at. Default: no more than within the rating.
    """
    if not 1 <= servers_per_tenant <= servers:
        raise InputError(
            f"--servers is {servers} and --servers-per-tenant {servers_per_tenant}: "
            "give at least 1 for each, and no more per tenant than in all"
        )
    shares = safe_fraction, trip_fraction or safe_fraction
    if not 0 <= shares[0] <= shares[1] <= 1:
        raise InputError(
            f"--safe-fraction is {shares[0]} and --trip-fraction {shares[1]}: "
            "give shares from 0 to 1, in rising order"
        )
    safe, most = (int(share * servers + 1e-9) for share in shares)
    config = RackConfig(rating=1).replace(delta=delta, window=window, epoch=epoch, round=round)
    rack = servers, safe, most + 1, servers_per_tenant
    rows = [quote(config.replace(epsilon=one), *rack) for one in epsilon or _EPSILONS]
    if json:
        print_json({"budgets": rows})
        return
    print_table(
        f"{servers:,} servers, δ = {delta:g} over any {window}, an epoch of {epoch}",
        ["ε", "noise, sprints", "σ of the fraction", "a price can steer", "ε after a year"],
        (
            [
                f"{row['epsilon']:g}",
                f"{row['noise_scale']:,.0f}",
                f"{row['sigma']:.3g}",
                "yes" if row["price_can_steer"] else "no: an allowance",
                f"{row['epsilon_in_a_year']:,.1f}",
            ]
            for row in rows
        ),
    )
