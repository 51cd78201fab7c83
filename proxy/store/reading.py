"""The store as people read it: sessions, their branches and their totals."""

from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, RowMapping, Select, func, select, true, tuple_

from proxy.messages.codec import decode
from proxy.messages.history import History
from proxy.planner.drift.gaps import gaps
from proxy.planner.record import Turn
from proxy.store import histories
from proxy.store.archive import TURNS
from proxy.store.branches import Branch, branches, joined, successions
from proxy.store.database import Database, StoreError
from proxy.store.listing import TIMES, Order, matching
from proxy.store.parts import Part, parts_of
from proxy.store.records import turn_in
from proxy.store.schema import ARCHIVED, compactions, sessions, turns
from proxy.store.totals import TOTALS

T = TypeVar("T")

ABOUT = [
    func.max(turns.c.user).label("user"),
    (func.count(turns.c.id).filter(ARCHIVED) > 0).label("archived"),
]


class Reader:
    """Sees one tenant's sessions, or all if `tenant` is None."""

    def __init__(self, database: Database, tenant: str | None) -> None:
        self.database = database
        self._visible: ColumnElement[bool] = true() if tenant is None else sessions.c.tenant == tenant

    def session(self, name: str) -> RowMapping | None:
        """By id or `tenant/id`. Two tenants may use one id; the admin gets the newer unless it names the tenant."""
        tenant, _, id = name.rpartition("/")
        query = select(sessions).where(self._visible, sessions.c.id == id).order_by(sessions.c.updated_at.desc())
        query = query.where(sessions.c.tenant == tenant) if tenant else query
        return next(iter(self._rows(query.limit(1))), None)

    def named_like(self, start: str) -> list[RowMapping]:
        """The sessions whose id starts so, the last active first."""
        query = select(sessions).where(self._visible, sessions.c.id.startswith(start, autoescape=True))
        rows = self._rows(query.order_by(sessions.c.updated_at.desc()))
        return [row for row in rows if row["id"].startswith(start)]  # SQLite's LIKE ignores case

    def namesakes(self, ids: list[str]) -> set[str]:
        """Those of these ids that more than one tenant uses."""
        query = select(sessions.c.id).where(self._visible, sessions.c.id.in_(ids)).group_by(sessions.c.id)
        return {row["id"] for row in self._rows(query.having(func.count() > 1))}

    def sessions(
        self, limit: int | None, after: RowMapping | None, before: RowMapping | None, text: str, order: Order
    ) -> list[RowMapping]:
        """Newest first; or, going back from `before`, oldest first."""
        time = TIMES[order]
        place = sessions.c[time], sessions.c.key
        query = select(sessions).where(self._visible).limit(None if text else limit)
        if after:
            query = query.where(tuple_(*place) < (after[time], after["key"]))
        if before:
            query = query.where(tuple_(*place) > (before[time], before["key"]))
        query = query.order_by(*(column if before else column.desc() for column in place))
        with self.database.reading() as connection, connection.execute(query) as rows:
            return list(islice(matching(rows.mappings(), text), limit))

    def totals(self, keys: list[bytes]) -> dict[bytes, dict[str, Any]]:
        sums = select(sessions.c.key, *TOTALS, *ABOUT).join(turns, isouter=True).where(sessions.c.key.in_(keys))
        count = select(func.count()).where(compactions.c.session_key == sessions.c.key).scalar_subquery()
        return {
            row["key"]: dict(row)
            for row in self._rows(sums.add_columns(count.label("compactions")).group_by(sessions.c.key))
        }

    def compactions(self, key: bytes) -> list[RowMapping]:
        query = select(compactions).join(sessions).where(self._visible, sessions.c.key == key)
        return self._rows(query.order_by(compactions.c.at))

    def turns(self, key: bytes) -> list[Turn]:
        query = TURNS.where(sessions.c.key == key).order_by(turns.c.at, turns.c.depth, turns.c.id)
        return [turn_in(row) for row in self._rows(query)]

    def branches(self, key: bytes, all_turns: list[Turn]) -> list[Branch]:
        """The main line first."""
        return branches(joined(self._parents(key), successions(all_turns)), all_turns)

    def parts(self, key: bytes, all_turns: list[Turn] | None = None) -> list[Part]:
        """Oldest first. It reads no message."""
        tools: dict[bytes, set[str]] = {}

        def tool_names(turn: Turn) -> set[str]:
            if turn.preamble not in tools:
                preamble = decode(self.stored_pieces([turn.preamble]).get(turn.preamble, b"{}"))
                tools[turn.preamble] = {str(tool.get("name")) for tool in preamble.get("tools") or []}
            return tools[turn.preamble]

        all_turns = self.turns(key) if all_turns is None else all_turns
        return parts_of(self._parents(key), all_turns, tool_names)

    def leading_to(self, key: bytes, all_turns: list[Turn], tip: Turn) -> set[bytes]:
        """The links of a turn's history, and of those that it drifted from."""
        return set(histories.path(joined(self._parents(key), successions(all_turns)), tip.link))

    def transcript(self, tenant: str, turn: Turn) -> History:
        """The turn's history with its reply, and with the messages that the client had dropped by then."""
        with self.database.reading() as connection:
            ids = histories.message_ids(connection, turn)
            return _whole(histories.read(connection, tenant, ids + [turn.reply] * bool(turn.reply)))

    def as_sent(self, tenant: str, turn: Turn) -> History:
        """The history that the turn's view was made of."""
        with self.database.reading() as connection:
            return _whole(histories.as_sent(connection, tenant, turn)).with_gaps(gaps(turn))

    def pieces(self, ids: list[bytes]) -> list[bytes]:
        found = self.stored_pieces(ids)
        return [_whole(found.get(id)) for id in ids]

    def stored_pieces(self, ids: list[bytes]) -> dict[bytes, bytes]:
        """Those of them that are there."""
        with self.database.reading() as connection:
            return histories.bodies(connection, ids)

    def _parents(self, key: bytes) -> histories.Parents:
        with self.database.reading() as connection:
            return histories.parents(connection, key)

    def _rows(self, query: Select[*tuple[Any, ...]]) -> list[RowMapping]:
        with self.database.reading() as connection:
            return list(connection.execute(query).mappings())


def _whole(found: T | None) -> T:
    if found is None:
        raise StoreError("the session was erased while it was being read")
    return found
