"""`compact-proxy backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.options import STORE, with_settings
from proxy.cli.terminal import Failure, agrees, can_ask, count
from proxy.settings import Settings
from proxy.store.sqlite_file import FILE_NAME


@with_settings(STORE)
def backup(settings: Settings, file: Annotated[Path, typer.Argument(help="Where the copy goes: a new file.")]) -> None:
    """Copy the SQLite store to a file, while the proxy runs.

    Only you can read the copy. `restore` puts it back.

    Example: compact-proxy backup monday.db
    """
    from proxy.store.backup import back_up
    from proxy.store.database import StoreError

    if settings.database_url:
        raise Failure("this store is in PostgreSQL, so back it up with pg_dump")
    try:
        sessions = back_up(settings.data_dir, file)
    except StoreError as error:
        raise Failure(error) from None
    print(f"Copied {count(sessions, 'session')} to {file} ({file.stat().st_size / 1e6:,.1f} MB).")


@with_settings(STORE)
def restore(
    settings: Settings,
    file: Annotated[Path, typer.Argument(help="A copy that `backup` made.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first, even on a terminal.")] = False,
) -> None:
    """Replace all that the SQLite store holds with a backup. Stop the proxy first.

    Example: compact-proxy restore monday.db
    """
    from proxy.store import backup
    from proxy.store.database import StoreError

    if settings.database_url:
        raise Failure("this store is in PostgreSQL, so restore it with pg_restore")
    store = settings.data_dir / FILE_NAME
    question = f"Replace all that {store} holds with {file}? This cannot be undone."
    if not yes and can_ask() and store.exists() and not agrees(question):
        raise Failure("nothing was restored")
    try:
        sessions = backup.restore(settings.data_dir, file)
    except StoreError as error:
        raise Failure(error) from None
    print(f"Restored {count(sessions, 'session')} to {store}.")
    print("Whatever was erased since the backup is back. Retention applies as soon as the proxy starts.")
