"""What the user should know about a run while it runs."""

import sys
from contextlib import suppress

_MOST_NOTES = 50


class Notes:
    """Tells the user each thing once, as it happens, and keeps it for the summary."""

    def __init__(self) -> None:
        self.said: list[str] = []

    def __call__(self, note: str) -> None:
        if note not in self.said and len(self.said) < _MOST_NOTES:
            self.said.append(note)
            with suppress(OSError):  # a closed terminal must not end the governing
                print(f"wattpace: {note}", file=sys.stderr, flush=True)
