"""The few exception types, chosen by what the caller can do about them."""

from collections.abc import Iterator
from contextlib import contextmanager


class WattpaceError(Exception):
    """A failure whose message is written for the user: the value, its place and the fix."""


class InputError(WattpaceError, ValueError):
    """An argument, file or configuration is wrong. Correct it and call again."""


class MachineError(WattpaceError):
    """This machine lacks a sensor, knob, privilege or package that the request needs."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into the command that installs the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MachineError(
            f"this needs the package {error.name!r} of the {extra!r} extra. "
            f'In a clone of wattpace, run: pip install ".[{extra}]"'
        ) from error
