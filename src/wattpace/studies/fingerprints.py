"""Digests of everything that a result depends on, so that a stale one is never taken up."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from pydantic import BaseModel

_PACKAGE = Path(__file__).parents[1]
_METHODS = ("rack/**/*.py", "replay/**/*.py", "tuner/**/*.py", "control/*.py", "governor/loop.py")


@cache
def methods_fingerprint() -> str:
    """A digest of wattpace's policies, simulator and replay."""
    return fingerprint([_content(path) for part in _METHODS for path in _files(_PACKAGE, part)])


def fingerprint(value: object) -> str:
    """The same in every process for equal values, and different for different ones."""
    return _digest(json.dumps(_described(value)).encode())


def _described(value: object) -> object:
    """The value in JSON's types. Pickle alone would not do: it depends on the order of sets."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    parts: object
    if isinstance(value, list | tuple):
        parts = [_described(item) for item in value]
    elif isinstance(value, set | frozenset):
        parts = sorted(map(fingerprint, value))
    elif isinstance(value, Mapping):
        parts = _described(list(value.items()))
    elif isinstance(value, BaseModel):
        parts = _described(dict(value))
    elif is_dataclass(value) and not isinstance(value, type):
        parts = _described([type(value), *(getattr(value, field.name) for field in fields(value))])
    elif isinstance(value, partial):
        parts = _described([value.func, value.args, value.keywords])
    elif type(value) is np.ndarray and not value.dtype.hasobject:
        parts = [str(value.dtype), value.shape, _digest(value.tobytes())]
    elif isinstance(value, Path):
        files = _files(value, "**/*") if value.is_dir() else [value]
        parts = [str(value), *([str(file), _content(file)] for file in files)]
    elif inspect.isclass(value):
        # A script's class pickles differently each time, so its name and file stand for it.
        is_named = getattr(inspect.getmodule(value), value.__qualname__, None) is value
        parts = [value.__qualname__, (is_named and _source(value)) or _pickled(value)]
    else:
        # A script's function is pickled whole, with the globals it uses; a module's only by name.
        by_name = inspect.isfunction(value) and value.__module__ != "__main__"
        parts = [_pickled(value), by_name and _source(value)]
    return {type(value).__qualname__: parts}


def _pickled(value: object) -> str:
    return _digest(cloudpickle.dumps(value))


def _source(value: Any) -> str:
    """A digest of the file that defines a function or class, or nothing where there is none."""
    with suppress(OSError, TypeError):
        return _content(Path(inspect.getfile(value)))
    return ""


def _content(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.is_file())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
