"""Erasing by name: a session with its subagents, or all that a tenant has."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from proxy.store import erasing
from proxy.store.database import Database
from proxy.store.records import session_key, tenant_mark
from proxy.store.schema import sessions


class Member(NamedTuple):
    tenant: str
    id: str
    parent: str | None


def stored(database: Database, tenant: str | None, id: str | None = None) -> list[Member]:
    """A tenant's sessions; or, with no tenant, every tenant's session of this id."""
    query = select(*(sessions.c[name] for name in Member._fields))
    query = query.where(sessions.c.id == id if tenant is None else sessions.c.tenant == tenant)
    with database.reading() as connection:
        return [Member(*row) for row in connection.execute(query)]


def family(known: list[Member], id: str) -> set[str]:
    """The ids of this session and of its subagents at any depth, as far as they are among the known."""
    found, more = set[str](), {id}
    while more:
        found |= more
        more = {each.id for each in known if each.parent in more} - found
    return found & {each.id for each in known}


def erase(
    database: Database,
    files_dir: Path | None,
    tenant: str,
    id: str | None,
    clock: Callable[[], float],
    unstored: Iterable[Member] = (),
) -> set[bytes]:
    """With no id, all of the tenant's sessions go. Returns the keys of those that went."""
    # The mark stops the sessions that only another process knows of yet.
    erasing.mark(database, tenant_mark(tenant) if id is None else session_key(tenant, id), clock())
    known = [*unstored, *stored(database, tenant)]
    ids = {each.id for each in known} if id is None else family(known, id)
    return set(erasing.erase(database, files_dir, [session_key(tenant, each) for each in ids], clock()))
