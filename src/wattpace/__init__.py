"""wattpace gets the most work out of a power budget."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wattpace.machine.progress.reported import progress
    from wattpace.tuner import Tuner

__all__ = ["Tuner", "progress"]
_HOMES = {"Tuner": "wattpace.tuner", "progress": "wattpace.machine.progress.reported"}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `wattpace --help` does not wait for numpy.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
