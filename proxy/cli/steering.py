"""`compact-proxy pin`, `pins`, `unpin` and `compact`. They write to the store, which every turn reads."""

import os
import time
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import STORE, with_settings
from proxy.cli.terminal import Failure, inert, one_line, program
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.store.database import Database

Session = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        help="The session, by its id or the start of it.  [default: Claude Code's own, or the only tenant's latest]",
    ),
]


@with_settings(STORE)
def pin(
    settings: Settings,
    text: Annotated[list[str], typer.Argument(help="The note. Put -- before one that starts with a dash.")],
    session: Session = None,
) -> None:
    """Keep a note in view through a session's later compactions.

    Example: compact-proxy pin "Staging is on port 5544."
    """
    print(steer(settings, session, "pin", " ".join(text)))


@with_settings(STORE)
def pins(settings: Settings, session: Session = None) -> None:
    """List a session's pins.

    Example: compact-proxy pins
    """
    print(steer(settings, session, "pins"))


@with_settings(STORE)
def unpin(
    settings: Settings, id: Annotated[str, typer.Argument(help="As `pins` lists it.")], session: Session = None
) -> None:
    """Remove a pin.

    Example: compact-proxy unpin 3fa9c2
    """
    print(steer(settings, session, "unpin", id))


@with_settings(STORE)
def compact(
    settings: Settings,
    focus: Annotated[list[str] | None, typer.Argument(help="What the summary should attend to.")] = None,
    session: Session = None,
) -> None:
    """Have a session summarised, on the next turn that has something to cut.

    Example: compact-proxy compact the time zone bug
    """
    print(steer(settings, session, "compact", " ".join(focus or [])))


def steer(settings: Settings, session: str | None, command: str, text: str = "") -> str:
    """Carries out one of the commands above, and returns what to tell the user."""
    from proxy.cli.reading import find, opened
    from proxy.store import steering

    with opened(settings) as reader:
        database = reader.database
        report = find(reader, _unnamed_session(database, settings) if session is None else session, settings)
        key, name = report.key, one_line(f"session {report.row['id']} of {report.owner}")
        match command:
            case "pin":
                added = steering.add_pin(database, key, text, time.time())
                return f"Pinned as {added.id} in {name}. The model sees it from the next turn on."
            case "unpin":
                removed = steering.remove_pin(database, key, text.strip())
                return f"Removed from {name}, as of the next compaction: {one_line(removed.text)}"
            case "compact":
                if report.in_shadow:
                    raise Failure(f"the last turn of {name} was in shadow mode, where nothing is compacted")
                steering.request_compaction(database, key, text, time.time())
                return f"The next turn of {name} will be summarised, or else the first that has something to cut."
        lines = [f"{each.id}  {inert(each.text)}" for each in steering.read(database, key).pins]
        return "\n".join([f"Pins in {name}:", *lines]) if lines else f"There are no pins in {name}."


def _unnamed_session(database: "Database", settings: Settings) -> str:
    """The default session. With several tenants there is none, since a note must not reach a stranger's model."""
    from proxy.cli.reading import place
    from proxy.store.reading import last_active, tenants

    if own := os.environ.get("CLAUDE_CODE_SESSION_ID"):
        # A session that was resumed under another tenant is stored twice, and the later one is the live one.
        return last_active(database, own) or own
    latest = last_active(database)
    if (number := len(tenants(database))) > 1:
        hint = f"`{program()} sessions` lists them"
        raise Failure(f"{number} tenants have sessions in {place(settings)}, so name one with --session; {hint}")
    if latest is None:
        raise Failure(f"there is no session in {place(settings)} yet")
    return latest
