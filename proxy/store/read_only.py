"""A store that cannot be written, as on a read-only mount, or must not be, since an older proxy may be using it."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.store.backup import snapshot
from proxy.store.database import Database, NeedsWriting, StoreError
from proxy.store.sqlite_file import FILE_NAME


@contextmanager
def open_read_only(data_dir: Path) -> Iterator[Database]:
    """In place, unless it must be written before it can be read. Then a private copy is, and is removed afterwards."""
    with ExitStack() as stack:
        try:
            database = Database(data_dir, read_only=True)
        except NeedsWriting:
            folder = Path(stack.enter_context(TemporaryDirectory()))
            _copy(data_dir, folder)
            Database(folder).close()
            database = Database(folder, read_only=True)
        yield stack.enter_context(closing(database))


@contextmanager
def open_upgraded_copy(data_dir: Path) -> Iterator[Database]:
    """A private one, which is removed afterwards. The store may be in use meanwhile."""
    with TemporaryDirectory() as folder:
        try:
            snapshot(data_dir / FILE_NAME, Path(folder, FILE_NAME))
        except sqlite3.Error as error:
            raise StoreError(f"the store in {data_dir} can be read only as a copy, which failed: {error}") from None
        with closing(Database(Path(folder))) as database:
            yield database


def _copy(data_dir: Path, folder: Path) -> None:
    try:
        for name in (FILE_NAME, f"{FILE_NAME}-wal"):
            if (data_dir / name).exists():
                shutil.copyfile(data_dir / name, folder / name)
    except OSError as error:
        raise StoreError(f"the store in {data_dir} can be read only as a copy, which failed: {error}") from None
