"""TOML files."""

import tomllib
from pathlib import Path
from typing import Any

from wattpace.errors import InputError


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """The file's keys. `kind` says in errors what the file is, such as "scenario"."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the {kind} {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8, which TOML requires: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
