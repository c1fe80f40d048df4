"""A circuit's limits and nodes, from its TOML file or from the command line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from wattpace.circuit.allocator import Member
from wattpace.circuit.link import EXAMPLE_URL
from wattpace.errors import InputError
from wattpace.files.toml import read_toml
from wattpace.governor.schedule import Schedule
from wattpace.rack.checked import Checked
from wattpace.transport.client import service_address
from wattpace.transport.tokens import read_token
from wattpace.units import parse_watts

MOST_NODES, _MOST_LIMITS = 5000, 1000
NAME = re.compile(r"[^\W_][\w.@-]{0,63}")
_Watts = Annotated[float, BeforeValidator(lambda text: parse_watts(text, "it"))]
_WattsOrZero = Annotated[float, BeforeValidator(lambda w: parse_watts(w, "it", zero_allowed=True))]


class LimitKeys(Checked):
    """The keys of one limit."""

    cap: _Watts | None = None
    schedule: str | None = None
    cap_from: str | None = None
    fallback: _Watts | None = None
    meter: str | None = None
    under: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.cap is None) == (self.schedule is None):
            raise InputError('give either a cap such as cap = "3.6kW", or a schedule')
        if (self.cap_from is None) != (self.fallback is None):
            raise InputError("cap_from needs a fallback, the watts to hold without it: give both")
        self.caps()
        return self

    def caps(self) -> Schedule:
        """Its cap at each time of day."""
        try:
            return Schedule.constant(self.cap) if self.cap else Schedule.parse(self.schedule or "")
        except InputError as error:
            raise InputError(str(error).replace("--schedule", "schedule")) from None


class NodeKeys(Checked):
    """The keys of one node."""

    url: str
    under: str | None = None
    guaranteed: _WattsOrZero = 0.0
    priority: int = 0
    weight: Annotated[float, Field(ge=0.001, le=1000)] = 1.0
    worst_case: _Watts | None = None
    off: bool = False
    token_file: Path | None = None


class _FileKeys(LimitKeys):
    name: str = "circuit"
    token_file: Path | None = None
    ca_file: Path | None = None
    limits: dict[str, LimitKeys] = Field({}, max_length=_MOST_LIMITS)
    nodes: dict[str, NodeKeys] = Field({}, max_length=MOST_NODES)


@dataclass(frozen=True)
class Address:
    """How a node is reached."""

    url: str
    token: str
    ca_file: Path | None


@dataclass(frozen=True)
class Layout:
    """Checked as a whole. Nothing has been opened but the token files."""

    limits: dict[str, LimitKeys]
    """By name, the outermost first."""
    members: dict[str, Member]
    """By name. A member's key is its URL."""
    addresses: dict[str, Address]
    folder: Path | None = None
    ca_file: Path | None = None

    @property
    def root(self) -> str:
        """The name of the limit that holds all."""
        return next(iter(self.limits))

    @classmethod
    def of_flags(
        cls, nodes: Sequence[str], token_files: Sequence[Path], ca_file: Path | None
    ) -> Self:
        """Each node is a URL, which is also its name, or NAME=URL. The cap is given elsewhere."""
        if not nodes or not token_files:
            raise InputError(
                f"say which nodes: give --node {EXAMPLE_URL} and --token-file, or a --circuit file"
            )
        if len(token_files) not in (1, len(nodes)):
            raise InputError(
                f"there are {len(nodes)} nodes and {len(token_files)} token files: "
                "give one --token-file for all, or one for each --node in the same order"
            )
        tokens = [read_token(path) for path in token_files] * (len(nodes) // len(token_files))
        addresses = {}
        for text, token in zip(nodes, tokens, strict=True):
            name, _, url = text.partition("=")
            name, url = (name, url) if url and NAME.fullmatch(name) else (text.rstrip("/"), text)
            service_address(url, EXAMPLE_URL)
            addresses[name] = Address(url.rstrip("/"), token, ca_file)
        if len({address.url for address in addresses.values()}) < len(nodes):
            raise InputError("--node names one node twice: give each once")
        members = {name: Member(address.url, ("circuit",)) for name, address in addresses.items()}
        return cls({"circuit": LimitKeys.model_construct()}, members, addresses)

    @classmethod
    def read(cls, path: Path) -> Self:
        """The file's circuit. Its paths start beside it."""
        keys = read_toml(path, "circuit file")
        try:
            return cls._of_keys(_FileKeys(**keys), path.absolute().parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def _of_keys(cls, keys: _FileKeys, folder: Path) -> Self:
        for name in (keys.name, *keys.limits, *keys.nodes):
            check_name(name)
        if keys.name in keys.limits or keys.under:
            raise InputError(f"{keys.name!r} is the whole circuit: it can be under no other limit")
        own = LimitKeys.model_construct(**{k: getattr(keys, k) for k in LimitKeys.model_fields})
        limits = {keys.name: own, **keys.limits}

        def path_to(under: str | None, place: str) -> tuple[str, ...]:
            path: list[str] = []
            while under not in (None, keys.name):
                if under not in limits:
                    raise InputError(f"{place} is under {under!r}: give one of {', '.join(limits)}")
                if under in path:
                    raise InputError(f"the limit {under} is under itself: break the circle")
                path.insert(0, under)
                place, under = f"the limit {under}", limits[under].under
            return keys.name, *path

        ca_file = keys.ca_file and folder / keys.ca_file
        depths = {name: len(path_to(name, "")) for name in limits}
        members, addresses, names, token_in = {}, {}, dict[str, str](), cache(read_token)
        for name, node in keys.nodes.items():
            url, token_file = node.url.rstrip("/"), node.token_file or keys.token_file
            try:
                service_address(url, EXAMPLE_URL)
                if token_file is None:
                    raise InputError("token_file is missing: add it here, or at the top for all")
                token = token_in(folder / token_file)
            except InputError as error:
                raise InputError(f"the node {name}: {error}") from None
            if names.setdefault(url, name) != name:
                raise InputError(f"{names[url]} and {name} have one url: give each node once")
            addresses[name] = Address(url, token, ca_file)
            terms = node.guaranteed, node.priority, node.weight, node.worst_case, node.off
            members[name] = Member(url, path_to(node.under, f"the node {name}"), *terms)
        limits = {name: limits[name] for name in sorted(limits, key=depths.__getitem__)}
        for name, limit in limits.items():
            most_w = max(cap_w for _, cap_w in limit.caps().entries)
            owed_w = sum(
                m.guaranteed_w for m in members.values() if name in m.limits and not m.is_off
            )
            if owed_w > most_w:
                raise InputError(
                    f"the nodes under {name} are guaranteed {owed_w:g} W of its {most_w:g} W: "
                    "guarantee less"
                )
        return cls(limits, members, addresses, folder, ca_file)


def check_name(name: str) -> None:
    """Refuse what could not be a file's name, a label and a bare word in a command."""
    if not NAME.fullmatch(name):
        raise InputError(
            f"the name {name!r} will not do: give up to 64 letters, digits and any of _ . @ -"
        )
