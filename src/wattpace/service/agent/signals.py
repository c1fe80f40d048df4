"""The application's state: a sprint's expected gain, or a queue's length."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name

from wattpace.errors import InputError
from wattpace.service.agent.config import AgentConfig
from wattpace.sources import open_source
from wattpace.sources.documents import parse_selector
from wattpace.sources.pick import Pick
from wattpace.sources.source import from_command, from_file, from_url

Signal = Callable[[float], float]
"""Given the seconds that it may take. It may raise anything."""


def open_signal(config: AgentConfig) -> Signal:
    """The source that the configuration names."""
    config.one_of("signal", "signal_file", "signal_command", "signal_url", "signal_python")
    if config.signal is not None:
        return open_source(config.signal, "signal", folder=config.folder).read
    if config.signal_file:
        return from_file(config.signal_file).read
    if config.signal_command is not None:
        return from_command(config.signal_command, config.folder).read
    if config.signal_url is not None:
        if not parse_selector(metric := config.signal_metric or ""):
            raise InputError(
                f'signal_metric is {metric!r}: give one such as queue_length{{queue="jobs"}}'
            )
        page = from_url(config.signal_url, "signal_url")
        return replace(page, pick=Pick(metric, adds_up=True)).read
    sys.path.append(str(config.folder.absolute()))
    try:
        callback = resolve_name(config.signal_python or "")
    except Exception as error:
        raise InputError(
            f"signal_python is {config.signal_python!r}, which cannot be loaded ({error!r}): "
            "give MODULE:FUNCTION"
        ) from error
    return lambda _: float(callback())
