"""`starter --help`, and each command's."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from clockout_starter import cli


def test_the_help_lists_every_command_and_imports_none():
    command = [sys.executable, "-X", "importtime", "-m", "clockout_starter", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [name for name in cli._NAMES if f"\n  {name} " not in done.stdout] == []
    assert "clockout_starter.commands" not in done.stderr


@pytest.mark.parametrize("name", cli._NAMES)
def test_each_command_has_a_help_of_its_own(name):
    assert CliRunner().invoke(cli.command, [name, "--help"]).output.startswith(f"Usage: command {name} ")
