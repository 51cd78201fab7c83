"""Erasing writes before it frees anything. So a little of the disk is set aside, to be given up when it is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

FILE_NAME = "compact-proxy.reserve"
BYTES = 1 << 20
LARGE_STORE_BYTES = 16 << 20
LOW_DISK_BYTES = 1 << 30


def keep(store: Path) -> None:
    """A small store on a roomy disk goes without."""
    path = store.with_name(FILE_NAME)
    with suppress(OSError):  # the store's own write will say what is wrong
        if path.exists() and path.stat().st_size == BYTES:
            return
        if store.stat().st_size > LARGE_STORE_BYTES or shutil.disk_usage(store.parent).free < LOW_DISK_BYTES:
            path.touch(mode=0o600)
            path.write_bytes(os.urandom(BYTES))  # a disk that compresses would set nothing aside for zeros


def give_up(store: Path) -> bool:
    """False if there was none."""
    with suppress(OSError):
        store.with_name(FILE_NAME).unlink()
        return True
    return False
