"""What the commands of a live rack share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from wattpace.service.coordinator.config import RackConfig
from wattpace.service.coordinator.ledger import Ledger, open_ledger

RackFile = Annotated[Path, Parameter(help="The coordinator's TOML file.")]
AgentFile = Annotated[Path, Parameter(help="The agent's TOML file.")]


@contextmanager
def provider_files(path: Path, *, create: bool = False) -> Iterator[tuple[RackConfig, Ledger]]:
    """The configuration and its ledger, whether or not the coordinator is running."""
    config = RackConfig.read(path)
    with open_ledger(config.ledger, create=create) as ledger:
        yield config, ledger
