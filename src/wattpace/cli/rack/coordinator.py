"""`wattpace rack coordinator`."""

from wattpace.cli.rack.options import RackFile
from wattpace.errors import needs_extra
from wattpace.notes import say
from wattpace.service.coordinator.config import RackConfig


def rack_coordinator(config: RackFile, /) -> None:
    """Run the provider's service until it is stopped: meter, publish, bill."""
    settings = RackConfig.read(config)
    with needs_extra("service"):
        from wattpace.service.coordinator.server import run_coordinator

        run_coordinator(settings, say)
