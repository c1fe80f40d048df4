"""TOML files."""

import re
import tomllib
from pathlib import Path
from typing import Any

from wattpace.errors import InputError

MAX_TOML_MIB = 16  # a scenario's largest chain takes about five
_DEEPEST = 20
# tomllib needs memory by the square of a dotted key's parts, so such a key is sought first.
_ENDLESS_KEY = re.compile(r"(?:\.[^.,=#\n]++){500}")


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """The file's keys. `kind` says in errors what the file is, such as "scenario"."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read((MAX_TOML_MIB << 20) + 1)
    except OSError as error:
        raise InputError(f"cannot read the {kind} {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8, which TOML requires: save it as UTF-8") from error
    if len(text) > MAX_TOML_MIB << 20:
        raise InputError(f"{path} holds more than {MAX_TOML_MIB} MiB, which no {kind} needs")
    try:
        keys = None if _ENDLESS_KEY.search(text) else tomllib.loads(text)
    except RecursionError:
        keys = None
    except ValueError as error:  # also an integer of thousands of digits
        raise InputError(f"{path} is not valid TOML: {str(error).partition(';')[0]}") from error
    if keys is None or _is_deeper(keys, _DEEPEST):
        raise InputError(f"{path} is nested more than {_DEEPEST} deep, which no {kind} needs")
    return keys


def _is_deeper(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper(item, depth - 1) for item in items)
