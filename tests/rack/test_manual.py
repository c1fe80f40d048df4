import re
import tomllib
from pathlib import Path

from wattpace.rack import Scenario

MANUAL = (Path(__file__).parents[2] / "docs" / "rack.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_scenario_shows_the_defaults():
    shown = Scenario(**tomllib.loads(blocks("toml")[0]))
    assert shown.replace(changes=()) == Scenario(tenants=shown.tenants)
