"""What a governor and a node say to each other."""

from typing import Annotated, Literal

from pydantic import Field

from wattpace.circuit.messages import Message

_Watts = Annotated[float, Field(gt=0)]
_Ladder = Annotated[list[float], Field(min_length=1)]


class Session(Message):
    """A random name for one governor's life."""

    session: Annotated[str, Field(min_length=1, max_length=64)]


class Join(Session):
    """Asks the node to take its knobs, and to put them at their lowest."""

    interval_s: Annotated[float, Field(ge=0.1, le=60)]


class Offer(Message):
    """The answer to `Join`."""

    node_id: str
    knobs: dict[str, _Ladder]
    """Only the values within the node's bounds."""
    worst_case_w: _Watts
    estimated: bool
    most_w_per_cpu: _Watts
    progress: Literal["instructions", "cpu-time"]


class Allowance(Session):
    """Asks for a start that uses at most so many CPUs."""

    cpus: float


class Start(Message):
    """The answer to `Allowance`."""

    setting: dict[str, float]


class Order(Session):
    """The setting and RAPL limit for now, and those to hold if the governor goes silent."""

    setting: dict[str, float]
    limit_w: _Watts | None
    safe: dict[str, float]
    safe_limit_w: _Watts | None


class Receipt(Message):
    """The answer to `Order`."""

    backstop: bool = False


class Report(Message):
    """The time since the last report."""

    watts: _Watts | None
    is_new: bool
    """Whether the watts are a fresh reading, taken wholly at the setting last ordered."""
    work_per_s: float | None
    busy_cpus: float | None
    needs_order: bool
    shown: dict[str, float] | None = None
    """What of the setting would draw no more than this, even if the work should turn busy."""
