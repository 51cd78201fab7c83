"""Reading the store with no proxy running."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.cli.options import DEMO
from proxy.cli.terminal import Failure, program, show_command
from proxy.messages.errors import ApiError
from proxy.settings import Settings
from proxy.store.database import FILE_NAME, Database, StoreError
from proxy.store.reading import Reader
from proxy.web.reports import SessionReport

MATCHES = 1_000


@contextmanager
def opened(settings: Settings, tenant: str | None = None) -> Iterator[Reader]:
    url = settings.plain_database_url
    try:
        with ExitStack() as stack:
            folder = settings.data_dir
            if not url and not (folder / FILE_NAME).exists():
                folder = Path(stack.enter_context(TemporaryDirectory()))  # opening a store would create it
            # A mistyped URL must not put our tables in someone else's database.
            yield Reader(stack.enter_context(closing(Database(folder, url, create=not url))), tenant)
    except StoreError as error:
        raise Failure(error) from None
    except ApiError as error:
        raise Failure(error.message) from None
    except PermissionError as error:
        raise Failure(f"{error.filename}: {error.strerror}") from None


def place(settings: Settings) -> str:
    return "the database" if settings.database_url else str(settings.data_dir)


def find(reader: Reader, id: str, settings: Settings) -> SessionReport:
    """By its id, or by enough of the start of it. A subagent's id starts with its parent's, and the parent is meant."""
    if reader.session(id):
        return SessionReport(reader, id)
    found = sorted({row["id"] for row in reader.sessions(MATCHES, None, None, id) if id and row["id"].startswith(id)})
    if not found:
        hint = f"`{program()} sessions` lists them"
        if id == DEMO:
            hint = f"the demo keeps its own apart, for `{show_command(DEMO, settings.data_dir / DEMO)}`"
        raise Failure(f"there is no session {id!r} in {place(settings)}; {hint}")
    if rivals := [other for other in found[1:] if not other.startswith(f"{found[0]}.")]:
        raise Failure(f"{id!r} starts more than one session's id, such as {found[0]} and {rivals[0]}")
    return SessionReport(reader, found[0])
