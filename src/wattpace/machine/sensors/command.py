"""The watts that a command prints."""

import re

from wattpace.errors import InputError
from wattpace.units import parse_watts

_WATTS = re.compile(r"(?<![\w.,-])[\d.,]+\s*(?:[km]?W|[Ww]atts?)\b")


def watts_in(output: str) -> float:
    """The watts in a command's output: all of it, or else the one figure marked as watts."""
    marked = _WATTS.findall(output)
    if len(marked) > 1:
        raise InputError(f"the command printed {len(marked)} figures in watts: make it print one")
    return parse_watts(marked[0] if marked else output.strip()[:100], "the command's output")
