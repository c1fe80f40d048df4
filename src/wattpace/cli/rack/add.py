"""`wattpace rack add`."""

from typing import Annotated

from cyclopts import Parameter

from wattpace.cli.rack.options import RackFile, provider_files
from wattpace.errors import InputError
from wattpace.machine.sensors.redfish import RedfishClient
from wattpace.notes import say
from wattpace.service.coordinator.members import Server, add_tenants
from wattpace.units import parse_watts

Repeated = Annotated[list[str] | None, Parameter(json_list=False)]


def rack_add(
    config: RackFile,
    name: str,
    /,
    *,
    nominal: str,
    sprint: str,
    server: Repeated = None,
    redfish: Repeated = None,
) -> None:
    """Add a tenant from the next epoch on, and print its token, which is shown only this once.

    Args:
        name: The tenant.
        nominal: What each of its servers may always draw, such as 300W.
        sprint: What each may draw in a sprint.
        server: A server's name, once for each. Default: one server, named as the tenant.
        redfish: A server's chassis or outlet, once for each server, in order. Join the outlets of
            one server with +. Default: readings are pushed.
    """
    names = server or [name]
    if redfish and len(redfish) != len(names):
        raise InputError(f"there are {len(names)} servers: give --redfish once for each")
    outlets = [urls.split("+") for urls in redfish] if redfish else [[] for _ in names]
    for url in (url for urls in outlets for url in urls):
        RedfishClient(url).close()  # refuses a malformed address, and asks it nothing
    watts = parse_watts(nominal, "--nominal"), parse_watts(sprint, "--sprint")
    servers = [Server(one, *watts, urls) for one, urls in zip(names, outlets, strict=True)]
    with provider_files(config, create=True) as (settings, ledger):
        print(add_tenants(ledger, settings, {name: servers})[name])
    say(f"added {name!r}, from the next epoch on")
