"""`wattpace circuit add`."""

from pathlib import Path

from wattpace.circuit.membership import add_node
from wattpace.notes import say
from wattpace.transport.tokens import read_token


def circuit_add(
    file: Path,
    name: str,
    url: str,
    /,
    *,
    token_file: Path = Path("/dev/stdin"),
    under: str | None = None,
    guaranteed: str | None = None,
    priority: int | None = None,
    weight: float | None = None,
) -> None:
    """Check that a node answers, and add it to a circuit's file, which a running head takes up.

    Args:
        file: The circuit's file. The node's token is kept beside it.
        name: What pages, metrics and results call the node.
        url: Where it listens, such as https://node1:8760.
        token_file: Holds its token.
        under: The limit that it draws through. Default: the circuit's own.
        guaranteed: The watts that it has whenever it wants them.
        priority: A node with a higher one is served first.
        weight: Its share beside nodes of the same priority.
    """
    keys = {"under": under, "guaranteed": guaranteed, "priority": priority, "weight": weight}
    given = {key: value for key, value in keys.items() if value is not None}
    add_node(file, name, url, read_token(token_file), given)
    say(f"added {name} to {file}")
