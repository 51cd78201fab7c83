"""The entry point. It imports nothing more until it knows the command."""

import importlib
import io
import os
import sys


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has every character
    # A status bar runs `status` after every reply, and Typer and the settings would take too long to load.
    if sys.argv[1:2] == ["status"]:
        from proxy.cli.status import print_status

        print_status(sys.argv[2:])
        sys.exit(0)
    # A platform may set this variable to a propagator that is not installed, and importing FastAPI would then fail.
    if propagators := os.environ.pop("OTEL_PROPAGATORS", None):
        importlib.import_module("opentelemetry.propagate")
        os.environ["OTEL_PROPAGATORS"] = propagators  # for the command under `run`
    from proxy.cli.commands import run_command

    sys.exit(run_command(sys.argv[1:]))
