"""`wattpace circuit release`."""

from pathlib import Path

from wattpace.circuit.layout import Address
from wattpace.circuit.membership import release_node
from wattpace.notes import say
from wattpace.transport.tokens import read_token


def circuit_release(url: str, /, *, token_file: Path, ca_file: Path | None = None) -> None:
    """Have a node that no head is serving forget its share. It is then no longer capped.

    Args:
        url: Where it listens, such as https://node1:8760.
        token_file: Holds its token.
        ca_file: For a node that was given a certificate, those to trust.
    """
    release_node(Address(url, read_token(token_file), ca_file))
    say(f"released {url}, whose knobs are back as they were found")
