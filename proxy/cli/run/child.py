"""The user's command, which keeps the terminal, the signals and the exit status."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from typing import Any

import typer

from proxy.cli.terminal import tell
from proxy.settings import LOOPBACK

POLL_SECONDS = 0.05
PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
TYPED = ("SIGINT", "SIGQUIT")


def run_child(command: list[str], changes: Mapping[str, str | None]) -> int:
    """Runs the command, and returns its status as a shell would. A variable that is None in `changes` is removed."""
    environment = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: Any) -> None:
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in TYPED and _in_foreground()):  # Ctrl-C reaches it directly
            child.send_signal(number)

    for number in signal.Signals:
        if number.name in PASSED_ON and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, pass_on)
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        tell(f"cannot run {command[0]}: {error.strerror}")
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
    for missed in early:
        child.send_signal(missed)
    while (status := child.poll()) is None:
        time.sleep(POLL_SECONDS)  # `wait` would sleep through a signal that came just before it, or to another thread
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    if os.name != "posix":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def past_http_proxies(variables: Mapping[str, str]) -> dict[str, str]:
    """Changes that keep the command off any HTTP proxy, which could not reach our loopback and would see the key."""

    def named(kind: str) -> str | None:
        return variables.get(f"{kind}_proxy") or variables.get(f"{kind.upper()}_PROXY")

    if not any(map(named, ("http", "https", "all"))) or named("no") == "*":
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, (named("no"), LOOPBACK))))
