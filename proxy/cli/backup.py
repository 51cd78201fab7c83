"""`compact-proxy backup`."""

import sqlite3
from contextlib import closing
from pathlib import Path

from proxy.cli.options import with_settings
from proxy.settings import Settings


@with_settings(["data_dir"])
def backup(settings: Settings, file: Path) -> None:
    """Copy the SQLite store to a file, while the proxy runs."""
    file.touch(0o600, exist_ok=False)
    with closing(sqlite3.connect(settings.data_dir / "compact-proxy.db")) as store:
        store.execute("VACUUM INTO ?", [str(file)])
