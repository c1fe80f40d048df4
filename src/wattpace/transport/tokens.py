"""Bearer tokens. A service stores only their digests."""

import hashlib
import re
import secrets
from pathlib import Path

from wattpace.errors import InputError

_TOKEN = re.compile(r"wp_[A-Za-z0-9_-]{43}")


def new_token() -> str:
    """256 random bits, behind a prefix that secret scanners can look for."""
    return f"wp_{secrets.token_urlsafe(32)}"


def digest(token: str) -> str:
    """What to store and look up. A token cannot be guessed, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def read_token(path: Path) -> str:
    """The token in a file."""
    try:
        token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InputError(f"cannot read the token file {path}: {error.strerror}") from error
    if not _TOKEN.fullmatch(token):
        raise InputError(f"{path} holds no token: put in it only the line that starts with wp_")
    return token
