"""Which sessions a list holds, and in what order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import RowMapping, select

from proxy.messages.errors import ApiError
from proxy.messages.words import fold
from proxy.store.database import Database
from proxy.store.schema import sessions, turns

Order = Literal["created", "active"]
Name = tuple[str, str | None]  # a tenant, and a session's id there

TIMES: dict[Order, str] = {"created": "created_at", "active": "updated_at"}


@dataclass(frozen=True)
class Listed:
    row: RowMapping
    depth: int = 0  # how many of the sessions that it works for are listed above it


def tenants(database: Database) -> list[str]:
    """Those that have a session."""
    with database.reading() as connection:
        return list(connection.scalars(select(sessions.c.tenant).distinct()))


def tenants_of(database: Database, user: str) -> list[str]:
    """Those that have an end user of this id."""
    with database.reading() as connection:
        return list(connection.scalars(select(sessions.c.tenant).join(turns).where(turns.c.user == user).distinct()))


def only_tenant(found: Iterable[str], what: str) -> str | None:
    """Clients choose the ids of sessions and users, so two tenants can use one. Then we do not guess."""
    if len(names := sorted(set(found))) > 1:
        raise ApiError(409, f"{len(names)} tenants have a {what}; name one as the tenant: {', '.join(names)}")
    return next(iter(names), None)


def matching(rows: Iterable[RowMapping], text: str) -> Iterator[RowMapping]:
    """Done here, since neither database folds case and accents in every script."""
    words = fold(text).split()
    for row in rows:
        said = fold(f"{row['id']} {row['title']} {row['model']}") if words else ""
        if all(word in said for word in words):
            yield row


def nested(rows: list[RowMapping]) -> list[Listed]:
    """Each subagent after its parent. A family stands where the first of it stood in `rows`."""
    by_name: dict[Name, RowMapping] = {(row["tenant"], row["id"]): row for row in rows}
    children: dict[Name | None, list[Name]] = {}
    placed: set[Name] = set()
    for name in by_name:
        climbed: list[Name] = []
        while name in by_name and name not in placed:
            placed.add(name)
            climbed.append(name)
            parent = name[0], by_name[name]["parent"]
            # Clients name the parents, so they can form a ring.
            children.setdefault(parent if parent in by_name and parent not in climbed else None, []).append(name)
            name = parent
    found, waiting = [], [(name, 0) for name in reversed(children.get(None, []))]
    while waiting:
        name, depth = waiting.pop()
        found.append(Listed(by_name[name], depth))
        waiting += [(child, depth + 1) for child in reversed(children.get(name, []))]
    return found
