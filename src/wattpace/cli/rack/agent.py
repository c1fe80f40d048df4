"""`wattpace rack agent`."""

import signal
import sys

from wattpace.cli.rack.options import AgentFile
from wattpace.cli.server.machine_options import StateDir
from wattpace.notes import say
from wattpace.service.agent.config import AgentConfig


def rack_agent(config: AgentFile, /, *, state_dir: StateDir = None) -> None:
    """Run a tenant's agent until it is stopped: decide in each round whether its server sprints."""
    from wattpace.service.agent.agent import run_agent

    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: sys.exit())
    run_agent(AgentConfig.read(config), state_dir, say)
