"""What a head and a node say to each other."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from wattpace.circuit.demand import Need
from wattpace.circuit.lease import Figure, Grant, Standing

HELLO, EXCHANGE, RELEASE = "/v1/lease", "/v1/lease/exchange", "/v1/lease/release"
BUSY = 409
"""The status with which a node refuses any head but the one that it is serving."""


class Message(BaseModel):
    """Keys that it does not know are passed over, so that releases can be mixed."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Pace(Message):
    """The head's options that the nodes' governors follow."""

    interval_s: Annotated[float, Field(ge=0.1, le=60)] = 1.0
    window_s: Annotated[float, Field(ge=0.5, le=3600)] | None = None
    seed: Annotated[int, Field(ge=0)] = 0


class Sender(Message):
    """A random name, which a head keeps through its restarts."""

    head: Annotated[str, Field(min_length=1, max_length=64)]


class Exchange(Sender):
    """Asks for a `Report`, and may bring a grant."""

    grant: Grant | None = None
    pace: Pace = Pace()


class Report(Message):
    """A node's answer."""

    node_id: str
    standing: Standing
    need: Need
    busy_cpus: Figure | None = None
    estimated: bool = False
    restores_itself: bool = False
    problem: Annotated[str, Field(max_length=500)] | None = None
    """Why it cannot hold a lease."""
