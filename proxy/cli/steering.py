"""`compact-proxy pin`, `pins`, `unpin` and `compact`. They write to the store, which every turn reads."""

import os
import time
from typing import Annotated

import typer

from proxy.cli.options import STORE, with_settings
from proxy.cli.terminal import Failure, inert, one_line
from proxy.settings import Settings

Session = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        help="The session, by its id or the start of it.  [default: Claude Code's own, or else the last active]",
    ),
]


@with_settings(STORE)
def pin(
    settings: Settings, text: Annotated[list[str], typer.Argument(help="The note.")], session: Session = None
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
    """Have a session summarised on its next turn.

    Example: compact-proxy compact the time zone bug
    """
    print(steer(settings, session, "compact", " ".join(focus or [])))


def steer(settings: Settings, session: str | None, command: str, text: str = "") -> str:
    """Carries out one of the commands above, and returns what to tell the user."""
    from proxy.cli.reading import find, opened, place
    from proxy.store import steering

    with opened(settings) as reader:
        database = reader.database
        if session is None:
            # A session that was resumed under another tenant is stored twice, and the later one is the live one.
            own = os.environ.get("CLAUDE_CODE_SESSION_ID") or None
            session = steering.last_active(database, own) or own
        if session is None:
            raise Failure(f"there is no session in {place(settings)} yet")
        report = find(reader, session, settings)
        key, name = report.key, f"session {one_line(report.row['id'])}"
        match command:
            case "pin":
                added = steering.add_pin(database, key, text, time.time())
                return f"Pinned as {added.id} in {name}. The model sees it from the next compaction on."
            case "unpin":
                removed = steering.remove_pin(database, key, text.strip())
                return f"Removed from {name}, as of the next compaction: {one_line(removed.text)}"
            case "compact":
                steering.request_compaction(database, key, text, time.time())
                return f"The next turn of {name} will be summarised."
        lines = [f"{each.id}  {inert(each.text)}" for each in steering.read(database, key).pins]
        return "\n".join([f"Pins in {name}:", *lines]) if lines else f"There are no pins in {name}."
