"""The application's state: a sprint's expected gain, or a queue's length."""

import sys
from collections.abc import Callable
from pkgutil import resolve_name

import httpx2

from wattpace.errors import InputError, needs_extra
from wattpace.service.agent.config import AgentConfig
from wattpace.sources.shell import ShellCommand

Signal = Callable[[float], float]
"""Given the seconds that it may take. It may raise anything."""


def open_signal(config: AgentConfig) -> Signal:
    """The source that the configuration names."""
    config.one_of("signal_file", "signal_command", "signal_url", "signal_python")
    if path := config.signal_file:
        return lambda _: _number(path.read_text(encoding="utf-8-sig"), str(path))
    if (command := config.signal_command) is not None:
        shell = ShellCommand(command, config.folder)
        return lambda timeout_s: _number(
            shell.output(timeout_s, 4096, {}).decode(errors="replace"), "the output"
        )
    if config.signal_url is not None:
        return _scraper(config.signal_url, config.signal_metric or "")
    sys.path.append(str(config.folder.absolute()))
    try:
        callback = resolve_name(config.signal_python or "")
    except Exception as error:
        raise InputError(
            f"signal_python is {config.signal_python!r}, which cannot be loaded ({error!r}): "
            "give MODULE:FUNCTION"
        ) from error
    return lambda _: float(callback())


def _number(text: str, place: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{place} holds {text[:40]!r}: give one number, such as 0.7") from None


def _scraper(url: str, selector: str) -> Signal:
    with needs_extra("service"):
        from prometheus_client.parser import text_string_to_metric_families as parse
    try:
        [[wanted]] = [family.samples for family in parse(f"{selector} 0")]
    except (ValueError, IndexError):
        raise InputError(
            f'signal_metric is {selector!r}: give one such as queue_length{{queue="jobs"}}'
        ) from None
    http = httpx2.Client(trust_env=False)

    def scrape(timeout_s: float) -> float:
        lines = http.get(url, timeout=timeout_s).raise_for_status().text.splitlines()
        values = [
            sample.value
            for family in parse("\n".join(line for line in lines if line.startswith(wanted.name)))
            for sample in family.samples
            if sample.name == wanted.name and wanted.labels.items() <= sample.labels.items()
        ]
        if not values:
            raise InputError(f"{url} has no series {selector}")
        return sum(values)

    return scrape
