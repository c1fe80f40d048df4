"""The one token of a node or of a metrics endpoint."""

import os
from pathlib import Path

from wattpace.errors import InputError
from wattpace.notes import say
from wattpace.transport.tokens import new_token, read_token


def read_or_make_token(path: Path) -> str:
    """The token in the file, which is made, for its owner's eyes only, if it is missing."""
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{new_token()}\n")
        say(f"wrote a new token to {path}")
    except FileExistsError:
        pass
    except OSError as error:
        raise InputError(f"cannot make the token file {path}: {error.strerror}") from error
    return read_token(path)
