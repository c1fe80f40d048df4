"""Read the token that a coordinator asks for."""

from wattpace.transport.tokens import read_token

__all__ = ["read_token"]
