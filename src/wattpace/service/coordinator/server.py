"""Start a coordinator."""

import fcntl
from collections.abc import Callable

from wattpace.errors import InputError
from wattpace.service.coordinator.budget import noise_maker
from wattpace.service.coordinator.config import RackConfig
from wattpace.service.coordinator.ledger import open_ledger
from wattpace.service.coordinator.routes import rack_app
from wattpace.service.coordinator.service import Coordinator
from wattpace.service.transport.serving import Listener


def run_coordinator(
    config: RackConfig, notify: Callable[[str], None], listener: Listener | None = None
) -> None:
    """Serve until SIGTERM or SIGINT."""
    noise_maker(1.0)  # loads OpenDP now, and not as an epoch ends
    with open_ledger(config.ledger, create=True) as ledger:
        path = config.ledger.resolve()
        with path.with_name(f"{path.name}-lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another coordinator is running on {path}: stop it") from None
            listener = listener or Listener(config.listen, config.certificate, config.key)
            coordinator = Coordinator(config, ledger, notify)
            bulletin = coordinator.rack.published.bulletin
            notify(
                f"listening on {listener.url}, in epoch {bulletin.epoch}; {bulletin.safe_seats} "
                f"of {len(coordinator.rack.roster)} servers can sprint at once"
            )
            listener.serve(rack_app(coordinator), coordinator.run)
