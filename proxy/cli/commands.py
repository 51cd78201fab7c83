"""The commands. Each imports its heavy parts when it runs, so that `--help` and the others start quickly."""

from importlib.metadata import version
from typing import Annotated

import typer

from proxy.cli.audit import audit
from proxy.cli.backup import backup, restore
from proxy.cli.check import check
from proxy.cli.demo import demo
from proxy.cli.options import MORE
from proxy.cli.replay import replay
from proxy.cli.run import run
from proxy.cli.run.claude import HOOK, claude_hook
from proxy.cli.search import search
from proxy.cli.serve import serve
from proxy.cli.sessions import delete, sessions
from proxy.cli.show import show
from proxy.cli.stats import stats
from proxy.cli.steering import compact, pin, pins, unpin
from proxy.cli.terminal import Failure, tell
from proxy.settings import BadSettings

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,  # Rich's columns cut long flags and defaults short
    pretty_exceptions_enable=False,  # they print local variables, which can hold a key
)
app.command()(demo)
app.command()(check)
app.command()(audit)
app.command(epilog=MORE, context_settings={"allow_interspersed_args": False})(run)  # the command's flags are its own
app.command(epilog=MORE)(serve)
app.command(epilog=MORE.replace("other", "other compaction"))(replay)
for command in (sessions, show, delete, search, stats, pin, pins, unpin, compact, backup, restore):
    app.command()(command)
app.command(HOOK, hidden=True)(claude_hook)


@app.command(add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def status(context: typer.Context) -> None:
    """Print one line for a status bar."""
    from proxy.cli.status import print_status  # it reads its own flags, so that `main` can run it without Typer

    print_status(context.args)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"compact-proxy {version('compact-proxy')}")
        raise typer.Exit


@app.callback()
def _commands(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """A context-compaction proxy for Anthropic's Messages API.

    Example: compact-proxy demo
    """


def run_command(arguments: list[str]) -> int:
    """Returns the exit status."""
    try:
        return app(arguments or ["--help"], prog_name="compact-proxy", standalone_mode=False) or 0
    except typer.TyperException as error:
        tell(f"{error.format_message()} (see --help)")
        return error.exit_code
    except (Failure, BadSettings) as error:
        tell(error)
        return 1
