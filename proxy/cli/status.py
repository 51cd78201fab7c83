"""`compact-proxy status`: one line for a status bar.

It must be quick, so it loads no library but the standard one, and reads the store with plain SQL. It never writes to
the store, and so never upgrades it.
"""

import argparse
import http.client
import importlib
import io
import json
import os
import re
import sys
import threading
import tomllib
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from proxy.store import FORMAT
from proxy.store.sqlite_file import FILE_NAME, connect_to_read

Row = dict[str, Any]

DEADLINE_SECONDS = 0.35  # for all that can wait; starting Python takes some of the rest of half a second
WAIT_SECONDS = 0.1  # for a lock, and for the proxy
BASE_URL = re.compile(r"ANTHROPIC_\w*BASE_URL")  # each cloud has its own
STORE_DOWN = b"\ncompact_proxy_store_up 0"
FALLBACKS = {
    "no-markers": "falling back: no cache markers",
    "no-tools": "falling back: no recall tools",
    "history": "falling back: sending the whole history",
}
TURNS = """
    SELECT status, side, depth, fallback, subscription, history_tokens, view_tokens, shadow_tokens,
        cost, direct_cost, cost_usd, direct_cost_usd
    FROM turns WHERE status IS NOT NULL AND session_key = (
        SELECT key FROM sessions WHERE {} ORDER BY updated_at DESC LIMIT 1
    ) ORDER BY at
"""


class OlderFormat(Exception):
    """The store may lack columns that are read here."""


def print_status(arguments: list[str]) -> None:
    """Whatever goes wrong becomes the line, since a status bar shows nothing of a command that fails."""
    try:
        data_dir, url = _store(arguments)
        if url:  # before the deadline starts, or on a busy machine the driver would take all of it
            importlib.import_module("psycopg")
        parts = _in_time(partial(_parts, data_dir, url))
    except Exception as error:
        parts = [f"⚠ no status: {error}"]
    line = "".join(each if each.isprintable() else " " for each in " · ".join(parts))
    print(f"compact-proxy: {line}")


def _in_time(work: Callable[[], list[str]]) -> list[str]:
    """Runs the work in a thread that can be left behind, since an open pipe or a silent database may never answer."""
    outcome = Future[list[str]]()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(DEADLINE_SECONDS)
    except TimeoutError:
        raise TimeoutError("the store or the input took too long") from None


def _parts(data_dir: Path, url: str | None) -> list[str]:
    session = _session_id()
    try:
        turns = _postgres_turns(url, session) if url else _sqlite_turns(data_dir / FILE_NAME, session)
    except OlderFormat:
        return ["⚠ the store has an older format, until `serve` or `run` upgrades it"]
    except Exception as error:
        # PostgreSQL's errors can quote the URL, with its password.
        return [f"⚠ the store is failing: {type(error).__name__ if url else error}"]
    bases = {value for name, value in os.environ.items() if BASE_URL.fullmatch(name)}
    if any(map(_cannot_store, bases)):
        return [*describe(turns), "⚠ the store is failing, so these figures are behind"]
    return describe(turns)


def describe(turns: list[Row]) -> list[str]:
    """The parts of the line for one session, from its turns, oldest first."""
    answered = [turn for turn in turns if turn["status"] == 200 and not turn["side"]]
    if not answered:
        return ["no turns yet"]
    # A request of one message may be for a title. Until there is a longer one, the largest is the conversation.
    longer = [turn for turn in answered if turn["depth"] > 1]
    last = longer[-1] if longer else max(answered, key=lambda turn: turn["history_tokens"])
    view, history = last["shadow_tokens"] or last["view_tokens"], last["history_tokens"]
    # Until a cut, our own tools can make the view a little larger than the history.
    of_history = f" of {_tokens(history)}" if view < history else ", uncut"
    label = "view" if last["shadow_tokens"] is None else "view would be"
    parts = [f"{label} {_tokens(view)}{of_history}"]
    billed = [turn for turn in turns if turn["cost"] or turn["direct_cost"]]
    if last["subscription"]:
        return [*parts, "subscription: saving needs an API key or a cloud"]
    if real := [turn for turn in billed if turn["shadow_tokens"] is None]:
        parts.append(_saving(real))
    if shadow := [turn for turn in billed if turn["shadow_tokens"] is not None]:
        parts.append(f"shadow: would have {_saving(shadow)}")
    if fallback := last["fallback"]:
        parts.append(f"⚠ {FALLBACKS.get(fallback, 'falling back')}")
    return parts


def _saving(turns: list[Row]) -> str:
    """In dollars, or as a share where a price is unknown."""
    if all(turn["cost_usd"] is not None and turn["direct_cost_usd"] is not None for turn in turns):
        saved = round(sum(turn["direct_cost_usd"] - turn["cost_usd"] for turn in turns), 2)
        amount = f"${abs(saved):,.2f}"
    else:
        cost, direct_cost = (sum(turn[name] for turn in turns) for name in ("cost", "direct_cost"))
        saved = round(1 - cost / direct_cost, 2) if direct_cost else 0
        amount = f"{abs(saved):.0%}"
    return f"cost {amount} more" if saved < 0 else f"saved {amount}"


def _tokens(number: int) -> str:
    return f"{number / 1000:,.0f}k" if number >= 1000 else str(number)


def _store(arguments: list[str]) -> tuple[Path, str | None]:
    """The data folder and the database's URL, found as `proxy.settings` finds them."""
    parser = argparse.ArgumentParser(
        "compact-proxy status",
        description="Print one line for a status bar, on the session_id in standard input's JSON or else the latest.",
        epilog="Example: compact-proxy status",
        exit_on_error=False,
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings.")
    parser.add_argument("--data-dir", metavar="DIR", help="Where the SQLite store is kept.")
    parser.add_argument("--database-url", metavar="URL", help="A postgresql:// URL, in place of SQLite.")
    flags, unknown = parser.parse_known_args(arguments)
    if unknown:
        raise ValueError(f"there is no option {unknown[0].partition('=')[0]} (see --help)")
    given = {name: flag or os.environ.get(f"COMPACT_PROXY_{name.upper()}") for name, flag in vars(flags).items()}
    in_file = tomllib.loads(Path(config).read_text("utf-8-sig")) if (config := given["config"]) else {}
    folder, url = (given[name] or in_file.get(name) for name in ("data_dir", "database_url"))
    default = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "compact-proxy"
    return Path(folder or default).expanduser().absolute(), url


def _session_id() -> str | None:
    if sys.stdin.isatty():
        return None
    # Unbuffered, since Python cannot exit while a thread holds the lock of `sys.stdin`.
    with io.FileIO(sys.stdin.fileno(), closefd=False) as stdin:
        if not (given := stdin.read().strip()):
            return None
    try:
        return str(json.loads(given)["session_id"])
    except (ValueError, LookupError, TypeError):
        raise ValueError("the input must be JSON with a session_id") from None


def _sqlite_turns(file: Path, session: str | None) -> list[Row]:
    if not file.exists():
        return []
    with closing(connect_to_read(file, WAIT_SECONDS)) as connection:
        return _turns(connection, "?", session)


def _postgres_turns(url: str, session: str | None) -> list[Row]:
    import psycopg

    without_driver = f"postgresql://{url.partition('://')[2]}"
    with psycopg.connect(without_driver, connect_timeout=2) as connection:
        connection.execute("SET LOCAL statement_timeout = '2s'")  # behind PgBouncer, others use this connection next
        return _turns(connection, "%s", session)


def _turns(connection: Any, placeholder: str, session: str | None) -> list[Row]:
    which, values = ("parent IS NULL", []) if session is None else (f"id = {placeholder}", [session])
    if connection.execute("SELECT version_num FROM alembic_version").fetchone()[0] < FORMAT:
        raise OlderFormat
    cursor = connection.execute(TURNS.format(which), values)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor]


def _cannot_store(base_url: str) -> bool:
    """Asks a proxy on this machine whether its writes fail. A locked or full store still reads, so only it knows."""
    try:
        base = urlsplit(base_url)
        if base.scheme != "http" or base.hostname not in ("127.0.0.1", "localhost", "::1"):
            return False
        with closing(http.client.HTTPConnection(base.netloc, timeout=WAIT_SECONDS)) as proxy:
            proxy.request("GET", "/metrics")
            return STORE_DOWN in proxy.getresponse().read()
    except (OSError, ValueError, http.client.HTTPException):
        return False
