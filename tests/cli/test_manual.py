import re
from pathlib import Path

import pytest

from airflow_ddl_provider.cli.definition import COMMANDS

MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
SECTION = MANUAL.partition("## Commands")[2].partition("\n## ")[0]
USAGES = dict(re.findall(r"^\| `(\w[\w-]*)([^`]*)` \|", SECTION.partition("also takes")[0], re.M))
COMMON = set(re.findall(r"^\| `(-[^`]+)` \|", SECTION, re.M))


def test_the_manual_lists_exactly_the_commands():
    assert list(USAGES) == [command.name for command in COMMANDS]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_the_manual_has_every_option(command):
    flags = {option.flags[-1] for option in command.options if option.flags[0].startswith("-")}
    common = set() if command.name == "demo" else COMMON
    assert flags == set(re.findall(r"--[\w-]+", USAGES[command.name])) | common
