"""The store as people read it: sessions, their branches and their totals."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, RowMapping, Select, case, func, select, true, tuple_

from proxy.messages.codec import decode
from proxy.messages.errors import ApiError
from proxy.messages.history import History
from proxy.messages.words import fold
from proxy.planner.record import Turn
from proxy.store import histories
from proxy.store.archive import TURNS
from proxy.store.branches import Part, parts_of
from proxy.store.database import Database, StoreError
from proxy.store.histories import Histories
from proxy.store.records import turn_in
from proxy.store.schema import ARCHIVED, compactions, sessions, turns
from proxy.store.totals import TOTALS, made_for, of_user

T = TypeVar("T")
Order = Literal["created", "active"]
Name = tuple[str, str | None]  # a tenant, and a session's id there

TIMES: dict[Order, str] = {"created": "created_at", "active": "updated_at"}
MOST_USERS = 100  # that a session names


@dataclass(frozen=True)
class Listed:
    row: RowMapping
    depth: int = 0  # how many of the sessions that it works for are listed above it


class SessionName(NamedTuple):
    tenant: str
    id: str
    parent: str | None  # the session that a subagent works for


class Reader:
    """Sees one tenant's sessions, or all if `tenant` is None. With a `user`, it lists and sums only theirs."""

    def __init__(self, database: Database, tenant: str | None, user: str | None = None) -> None:
        self.database, self.tenant, self.user = database, tenant, user
        self.visible: ColumnElement[bool] = true() if tenant is None else sessions.c.tenant == tenant
        self.title: ColumnElement[str] = sessions.c.title
        if user is not None:
            self.visible &= sessions.c.key.in_(select(turns.c.session_key).where(of_user(self.user)).correlate(None))
            # In a session that users share, the title may be another's words.
            self.title = case((sessions.c.titled_by == user, sessions.c.title), else_="").label("title")
        columns = (self.title if column.name == "title" else column for column in sessions.c)
        self._sessions = select(*columns).where(self.visible)

    def session(self, name: str) -> RowMapping | None:
        """The session that an id or `tenant/id` names."""
        tenant, _, id = name.rpartition("/")
        query = self._sessions.where(sessions.c.id == id)
        rows = self._rows(query.where(sessions.c.tenant == tenant) if tenant else query)
        return rows[0] if only_tenant([row["tenant"] for row in rows], f"session {id!r:.220}") else None

    def named_like(self, start: str) -> list[RowMapping]:
        """The sessions whose id starts so, the last active first."""
        query = self._sessions.where(sessions.c.id.startswith(start, autoescape=True))
        rows = self._rows(query.order_by(sessions.c.updated_at.desc()))
        return [row for row in rows if row["id"].startswith(start)]  # SQLite's LIKE ignores case

    def namesakes(self, ids: list[str]) -> set[str]:
        """Those of these ids that more than one tenant uses."""
        query = select(sessions.c.id).where(self.visible, sessions.c.id.in_(ids)).group_by(sessions.c.id)
        return {row["id"] for row in self._rows(query.having(func.count() > 1))}

    def subagents(self, tenant: str, id: str) -> list[str]:
        """The ids of the sessions that work for this one, at any depth."""
        return sorted(family(stored_sessions(self.database, tenant), id) - {id})

    def sessions(
        self, limit: int | None, after: RowMapping | None, before: RowMapping | None, text: str, order: Order
    ) -> list[RowMapping]:
        """A page of the list: newest first; or, going back from `before`, oldest first."""
        time = TIMES[order]
        place = sessions.c[time], sessions.c.key
        query = self._sessions.limit(None if text else limit)
        if after:
            query = query.where(tuple_(*place) < (after[time], after["key"]))
        if before:
            query = query.where(tuple_(*place) > (before[time], before["key"]))
        query = query.order_by(*(column if before else column.desc() for column in place))
        with self.database.reading() as connection, connection.execute(query) as rows:
            return list(islice(_matching(rows.mappings(), text), limit))

    def totals(self, keys: list[bytes]) -> dict[bytes, dict[str, Any]]:
        """Each session's sums, with its `users` in the order in which they came."""
        its_turns = (turns.c.session_key == sessions.c.key) & of_user(self.user)
        made = select(func.count()).where(compactions.c.session_key == sessions.c.key, made_for(self.user))
        sums = select(
            sessions.c.key,
            *TOTALS,
            (func.count(turns.c.id).filter(ARCHIVED) > 0).label("archived"),
            made.scalar_subquery().label("compactions"),
        ).select_from(sessions.outerjoin(turns, its_turns))
        rows = self._rows(sums.where(sessions.c.key.in_(keys)).group_by(sessions.c.key))
        users = self.users(keys)
        return {row["key"]: {**row, "users": users[row["key"]]} for row in rows}

    def users(self, keys: list[bytes]) -> dict[bytes, list[str]]:
        pair = turns.c.session_key, turns.c.user
        query = select(*pair).where(turns.c.session_key.in_(keys), turns.c.user.is_not(None), of_user(self.user))
        found: dict[bytes, list[str]] = {key: [] for key in keys}
        for row in self._rows(query.group_by(*pair).order_by(func.min(turns.c.at))):
            found[row["session_key"]].append(row["user"])
        return {key: users[:MOST_USERS] for key, users in found.items()}

    def compactions(self, key: bytes) -> list[RowMapping]:
        query = select(compactions).join(sessions).where(self.visible, sessions.c.key == key)
        return self._rows(query.order_by(compactions.c.at))

    def turns(self, key: bytes) -> list[Turn]:
        query = TURNS.where(sessions.c.key == key).order_by(turns.c.at, turns.c.depth, turns.c.id)
        return [turn_in(row) for row in self._rows(query)]

    def turn(self, id: str) -> Turn | None:
        """Looks in every session that this reader sees, since a fork's parent is in another."""
        return next(map(turn_in, self._rows(TURNS.where(self.visible, turns.c.id == id))), None)

    def parts(self, all_turns: list[Turn]) -> list[Part]:
        """The session's parts, oldest first. Only tool names are read for this, and no message."""
        tools: dict[bytes, set[str]] = {}

        def tool_names(turn: Turn) -> set[str]:
            if turn.preamble not in tools:
                preamble = decode(self.stored_pieces([turn.preamble]).get(turn.preamble, b"{}"))
                tools[turn.preamble] = {str(tool.get("name")) for tool in preamble.get("tools") or []}
            return tools[turn.preamble]

        return parts_of(all_turns, tool_names)

    def transcript(self, turn: Turn) -> History:
        """The turn's history with its reply, and with the messages that the client had dropped by then."""
        with self.database.reading() as connection:
            ids = Histories(connection, turn.session_key).message_ids(turn)
            return _whole(histories.read(connection, turn.tenant, [*ids, turn.reply] if turn.reply else ids))

    def as_sent(self, turn: Turn) -> History:
        """The history that the turn's view was made of."""
        with self.database.reading() as connection:
            return _whole(histories.as_sent(connection, turn))

    def pieces(self, ids: list[bytes]) -> list[bytes]:
        found = self.stored_pieces(ids)
        return [_whole(found.get(id)) for id in ids]

    def stored_pieces(self, ids: list[bytes]) -> dict[bytes, bytes]:
        """The bodies of these pieces, without those that have been erased."""
        with self.database.reading() as connection:
            return histories.bodies(connection, ids)

    def _rows(self, query: Select[*tuple[Any, ...]]) -> list[RowMapping]:
        with self.database.reading() as connection:
            return list(connection.execute(query).mappings())


def stored_sessions(database: Database, tenant: str | None, id: str | None = None) -> list[SessionName]:
    """A tenant's sessions; or, with no tenant, every tenant's session of this id."""
    query = select(sessions.c.tenant, sessions.c.id, sessions.c.parent)
    query = query.where(sessions.c.id == id if tenant is None else sessions.c.tenant == tenant)
    with database.reading() as connection:
        return [SessionName(*row) for row in connection.execute(query)]


def family(known: list[SessionName], id: str) -> set[str]:
    """The ids of this session and of its subagents at any depth, as far as they are among the known."""
    found, more = set[str](), {id}
    while more:
        found |= more
        more = {each.id for each in known if each.parent in more} - found
    return found & {each.id for each in known}


def last_active(database: Database, id: str | None = None) -> str | None:
    """The session that had the latest turn, as `tenant/id`: of those with this id, or of all but subagents'."""
    among = sessions.c.id == id if id else sessions.c.parent.is_(None)
    query = select(sessions).where(among).order_by(sessions.c.updated_at.desc()).limit(1)
    with database.reading() as connection:
        row = connection.execute(query).first()
    return f"{row.tenant}/{row.id}" if row else None


def tenants(database: Database) -> list[str]:
    """The tenants that have a session."""
    with database.reading() as connection:
        return list(connection.scalars(select(sessions.c.tenant).distinct()))


def tenants_of(database: Database, user: str) -> list[str]:
    """The tenants that have an end user of this id."""
    with database.reading() as connection:
        return list(connection.scalars(select(sessions.c.tenant).join(turns).where(turns.c.user == user).distinct()))


def only_tenant(found: Iterable[str], what: str) -> str | None:
    """The one tenant found, if any. Clients choose ids, so two tenants can use the same, which is refused."""
    if len(names := sorted(set(found))) > 1:
        raise ApiError(409, f"{len(names)} tenants have a {what}; name one as the tenant: {', '.join(names)}")
    return next(iter(names), None)


def _matching(rows: Iterable[RowMapping], text: str) -> Iterator[RowMapping]:
    """The sessions that have all the words. Neither database folds case and accents in every script, so Python does."""
    words = fold(text).split()
    for row in rows:
        said = fold(f"{row['id']} {row['title']} {row['model']}") if words else ""
        if all(word in said for word in words):
            yield row


def nested(rows: list[RowMapping]) -> list[Listed]:
    """Puts each subagent after its parent. Families keep their first member's position in `rows`."""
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


def _whole(found: T | None) -> T:
    if found is None:
        raise StoreError("the session was erased while it was being read")
    return found
