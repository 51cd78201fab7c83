import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from proxy.cli.commands import app
from proxy.cli.terminal import Costs, verdict
from tests.cli.support import cli, error

COMMANDS = ["demo", "run", "serve", "replay", "sessions", "show", "stats"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(command):
    assert f"Example: compact-proxy {command}" in CliRunner().invoke(app, [command, "--help"]).output


@pytest.mark.parametrize("command", ["serve", "run", "replay"])
def test_help_is_short_and_whole_and_says_where_the_other_flags_are(command):
    shown = CliRunner().invoke(app, [command, "-h"], env={"COLUMNS": "80"}).output

    assert len(shown.splitlines()) < 40
    assert "--budget-tokens TOKENS" in shown
    assert "docs/reference.md" in shown
    assert not any(each in shown for each in ("…", "<bool>", "--spill-batch-chars"))


def test_a_flag_that_help_leaves_out_is_still_read():
    assert "setting keep_results" in error("replay", "--keep-results", "many", "any.json")


@pytest.mark.parametrize(
    ("cost", "shadow", "words"),
    [
        (60, False, "saved about 40%"),
        (104, False, "cost about 4% more"),
        (104, True, "would have cost about 4% more"),
        (100.2, True, "would have saved about 0%"),
    ],
)
def test_a_loss_is_not_called_a_saving(cost, shadow, words):
    assert verdict(Costs(cost, 100, None, None), shadow=shadow) == words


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
    code = "import sys, proxy.cli.commands; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rich", "fastapi", "sqlalchemy", "httpx", "proxy.simulator"} & set(loaded)
