"""The entry point. It imports nothing more until it knows the command."""

import io
import sys


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has every character
    # A status bar runs `status` after every reply, and Typer and the settings take longer to load than it may.
    if sys.argv[1:2] == ["status"]:
        from proxy.cli.status import print_status

        print_status(sys.argv[2:])
        sys.exit(0)
    from proxy.cli.commands import run_command

    sys.exit(run_command(sys.argv[1:]))
