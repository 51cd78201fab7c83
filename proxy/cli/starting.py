"""Most of the time to start goes to imports. This takes out what is of no use to us."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

CERTIFICATES = "SSL_CERT_FILE"


@contextmanager
def quick_imports() -> Iterator[None]:
    """aiohttp reads the system's certificates twice as it loads, though httpx hands it the ones to trust."""
    given = os.environ.get(CERTIFICATES)
    os.environ[CERTIFICATES] = os.devnull
    gc.disable()  # imports make many objects and little garbage
    try:
        yield
    finally:
        gc.freeze()  # or every full collection walks them all, in the middle of a turn
        gc.enable()
        del os.environ[CERTIFICATES]
        if given is not None:
            os.environ[CERTIFICATES] = given
