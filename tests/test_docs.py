"""The manual's examples run, its commands exist, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from wattpace.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The other pages open with commands that need root, a service or minutes, and have their own tests.
SELF_CONTAINED = ["files", "pace", "plan", "priced", "rack", "replay"]


def blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(), re.M | re.S)


def pages_with(languages):
    pages = [page for page in PAGES if blocks(page, languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pages_with("python")
def test_python_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    run([sys.executable, "example.py"], tmp_path)


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_opening_commands_run(name, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run(["sh", "-ec", blocks(ROOT / "docs" / f"{name}.md", "sh|console")[0]], tmp_path)


@pages_with("sh|console")
def test_every_command_line_parses(page):
    script = "".join(blocks(page, "sh|console")).replace("\\\n", " ")
    for arguments in re.findall(r"^(?:sudo |\.venv/bin/)*wattpace ([^#&>|\n]+)", script, re.M):
        build_app().parse_args(shlex.split(arguments), exit_on_error=False, print_error=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
