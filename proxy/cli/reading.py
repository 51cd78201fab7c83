"""Reading the store with no proxy running."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import RowMapping

from proxy.cli.options import DEMO
from proxy.cli.terminal import Failure, ask, can_ask, one_line, program, show_command, tell
from proxy.messages.errors import ApiError
from proxy.settings import SINGLE_TENANT, Settings
from proxy.store.database import Database, StoreError
from proxy.store.reading import Reader, nested
from proxy.store.sqlite_file import FILE_NAME, is_read_only, log_of
from proxy.web.owners import short_tenant, tenant_named, user_reader
from proxy.web.reports import SessionReport


@contextmanager
def opened(settings: Settings, tenant: str | None = None) -> Iterator[Reader]:
    """The store, for a command. What goes wrong with it in the block becomes a Failure."""
    url = settings.plain_database_url
    try:
        with ExitStack() as stack:
            folder = settings.data_dir
            if not url and not (folder / FILE_NAME).exists():
                folder = Path(stack.enter_context(TemporaryDirectory()))  # opening a store would create it
            yield Reader(stack.enter_context(closing(_database(folder, url))), tenant)
    except StoreError as error:
        raise Failure(error) from None
    except ApiError as error:
        raise Failure(error.message) from None
    except PermissionError as error:
        raise Failure(f"{error.filename}: {error.strerror}") from None


def _database(folder: Path, url: str | None) -> Database:
    """An older proxy cannot write to an upgraded store, so a command upgrades only one that no proxy can be using."""
    if url:  # a mistyped URL must not put our tables in someone else's database
        return Database(folder, url, may_migrate=False)
    file = folder / FILE_NAME
    database = Database(folder, may_migrate=not log_of(file).exists(), read_only=is_read_only(file))
    if older := database.upgraded_from:
        tell(f"the store at {file} was upgraded from format {older}; an older compact-proxy will not start on it")
    return database


def narrowed(reader: Reader, tenant: str | None, user: str | None) -> Reader:
    """A reader that sees only what `--tenant` and `--user` name."""
    return user_reader(reader.database, None if tenant is None else tenant_named(reader.database, tenant), user)


def place(settings: Settings) -> str:
    return "the database" if settings.database_url else str(settings.data_dir)


def find(reader: Reader, name: str, settings: Settings) -> SessionReport:
    """The session that an id or its start names, with or without `tenant/`. If several tenants have it, asks which."""
    tenant, _, id = name.rpartition("/")
    rows = reader.named_like(id) if id else []
    rows = [row for row in rows if tenant in ("", row["tenant"], short_tenant(row["tenant"]))]
    if not (ids := sorted({row["id"] for row in rows})):
        hint = f"`{program()} sessions` lists them"
        if id == DEMO:
            hint = f"the demo keeps its own apart, for `{show_command(DEMO, settings.data_dir / DEMO)}`"
        raise Failure(f"there is no session {name!r} in {place(settings)}; {hint}")
    # A subagent's id starts with its parent's, and the parent is meant.
    if ids[0] != id and (rivals := [other for other in ids[1:] if not other.startswith(f"{ids[0]}.")]):
        raise Failure(f"{id!r} starts more than one session's id, such as {ids[0]} and {rivals[0]}")
    row = _one_of([row for row in rows if row["id"] == ids[0]])
    return SessionReport(reader, f"{row['tenant']}/{row['id']}")


def latest(reader: Reader, settings: Settings) -> SessionReport:
    """The session that `sessions` lists first."""
    if not (listed := nested(reader.sessions(None, None, None, "", "active"))):
        raise Failure(f"there is no session in {place(settings)} yet. To make one: {program()} run -- claude")
    return SessionReport(reader, f"{listed[0].row['tenant']}/{listed[0].row['id']}")


def full_name(tenant: str, id: str) -> str:
    """What to type for a session whose id another tenant also uses."""
    return f"{short_tenant(tenant)}/{id}"


def _one_of(namesakes: list[RowMapping]) -> RowMapping:
    if len(namesakes) == 1:
        return namesakes[0]
    choices = list(map(_choice, namesakes))
    trouble = f"{len(choices)} tenants have a session {namesakes[0]['id']!r}"
    if not can_ask():
        raise Failure(f"{trouble}; say which: {' or '.join(choices)}")
    numbered = {str(number): row for number, row in enumerate(namesakes, 1)}
    lines = [f"  {number}  {one_line(choice)}" for number, choice in zip(numbered, choices, strict=True)]
    if (answer := ask("\n".join([f"{one_line(trouble)}:", *lines, "Which?"]))) not in numbered:
        raise Failure(f"none was chosen: answer with a number from 1 to {len(choices)}")
    return numbered[answer]


def _choice(row: RowMapping) -> str:
    whose = "as under run, " if row["tenant"] == SINGLE_TENANT else ""
    active = datetime.fromtimestamp(row["updated_at"])
    return f"{full_name(row['tenant'], row['id'])} ({whose}last active {active:%Y-%m-%d %H:%M})"
