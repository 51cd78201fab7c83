import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from proxy.cli import app
from tests.cli.support import cli, error

COMMANDS = ["demo", "run", "serve", "replay", "sessions", "show", "stats"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(command):
    assert f"Example: compact-proxy {command}" in CliRunner().invoke(app, [command, "--help"]).output


def test_no_arguments_lists_the_commands():
    shown = cli().stdout
    assert all(command in shown for command in COMMANDS)


def test_version():
    assert cli("--version").stdout == f"compact-proxy {version('compact-proxy')}\n"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["sevre"], "sevre"),
        (["stats", "--jsno"], "--jsno"),
        (["run"], "COMMAND"),
        (["show", "a", "--format=x"], "jsonl"),
    ],
)
def test_a_usage_error_takes_one_line(arguments, named):
    assert named in error(*arguments, status=2)


def test_nothing_heavy_loads_before_a_command_runs():
    code = "import sys, proxy.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rich", "fastapi", "sqlalchemy", "httpx", "proxy.simulator"} & set(loaded)
