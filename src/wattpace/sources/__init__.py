"""Read a number from a file, a command or a URL. docs/sources.md is the user's side.

source = open_source("http://127.0.0.1:8000/metrics#sum(tokens_total)", "--progress")
tokens = source.read(timeout_s=1.0)
source.close()
"""

from wattpace.sources.figures import SECONDS, WATTS
from wattpace.sources.source import Source, is_source, open_source

__all__ = ["SECONDS", "WATTS", "Source", "is_source", "open_source"]
