"""`compact-proxy backup`."""

from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.options import STORE, with_settings
from proxy.cli.terminal import Failure, count
from proxy.settings import Settings


@with_settings(STORE)
def backup(settings: Settings, file: Annotated[Path, typer.Argument(help="Where the copy goes: a new file.")]) -> None:
    """Copy the SQLite store to a file, while the proxy runs.

    Only you can read the copy. To restore it, move it into the data folder as compact-proxy.db.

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
