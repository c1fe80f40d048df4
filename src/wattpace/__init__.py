"""wattpace gets the most work out of a power budget."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wattpace.tuner import Tuner

__all__ = ["Tuner"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `wattpace --help` does not wait for numpy.
    if name == "Tuner":
        from wattpace.tuner import Tuner

        return Tuner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
