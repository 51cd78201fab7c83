"""The commands. Each imports its heavy parts when it runs, so that `--help` and the others start quickly."""

import sys

import typer

from proxy.cli.serve import serve
from proxy.cli.terminal import Failure
from proxy.settings import BadSettings

app = typer.Typer(
    help="A context-compaction proxy for Anthropic's Messages API.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which can hold a key
)
app.command()(serve)


@app.callback()
def _commands() -> None:
    pass


def main() -> None:
    try:
        app()
    except (Failure, BadSettings) as error:
        sys.exit(f"compact-proxy: {error}")
