"""The agent's configuration file."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from wattpace.errors import InputError
from wattpace.rack.checked import Positive
from wattpace.service.settings import Seconds, Settings, Watts
from wattpace.transport.client import Client
from wattpace.transport.tokens import read_token


class AgentConfig(Settings):
    """docs/deploy.md describes each key."""

    coordinator: str = "http://127.0.0.1:8750"
    token_file: Path
    ca_file: Path | None = None
    server: str | None = None
    folder: Path = Path()

    signal: str | None = None
    signal_file: Path | None = None
    signal_command: str | None = None
    signal_url: str | None = None
    signal_metric: str | None = None
    signal_python: str | None = None
    wait_cost: Positive | None = None
    longest_queue: Positive | None = None

    governor: Path | None = None
    cap_command: str | None = None
    overhead: Watts = 0.0
    cooling: Seconds | None = None

    def client(self) -> Client:
        """A client of the coordinator."""
        return Client(self.coordinator, read_token(self.token_file), ca_file=self.ca_file)

    def one_of(self, *keys: str) -> None:
        """Refuse unless exactly one of these keys is set."""
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            found = f"sets {' and '.join(given)}" if given else "lacks a key"
            raise InputError(f"the configuration {found}: give exactly one of {', '.join(keys)}")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.signal_url is None) != (self.signal_metric is None):
            raise InputError("signal_url and signal_metric go together: give both")
        if self.longest_queue and not self.wait_cost:
            raise InputError("longest_queue is for a queue: give its wait_cost too")
        return self
