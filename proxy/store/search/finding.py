"""From a query to its hits, each with a turn in whose transcript its ref can be read."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from sqlalchemy import RowMapping, select

from proxy.messages.codec import decode
from proxy.messages.history import ref
from proxy.planner.record import Turn
from proxy.store import histories
from proxy.store.branches import Branch
from proxy.store.database import Database, chunks
from proxy.store.parts import Part
from proxy.store.reading import Reader
from proxy.store.schema import passages, sessions
from proxy.store.search import index
from proxy.store.search.snippets import snippet
from proxy.store.search.words import Query, tenant_hash, texts

READ_PASSAGES = 50

PASSAGES = select(
    *(column for column in passages.c if column.name not in ("id", "words")),
    sessions.c.id.label("session"),
    sessions.c.tenant,
    sessions.c.title,
).join(sessions, sessions.c.key == passages.c.session_key)


@dataclass(frozen=True)
class Hit:
    session: str
    tenant: str
    title: str
    part: int | None
    branch: str
    turn: int
    ref: str
    role: str
    at: float
    snippet: str
    marks: list[tuple[int, int]]


def find(database: Database, tenant: str | None, typed: str, session: str | None = None) -> Iterator[Hit]:
    """Newest first, within one tenant, or all if `tenant` is None.

    A message is often stored more than once: as a reply and as the client's echo, or with a note and without.
    It is one hit.
    """
    query, reader = Query(typed), Reader(database, tenant)
    stories: dict[bytes, _Story] = {}
    seen: set[tuple[object, ...]] = set()
    for row, body in _offered(reader, tenant, query, session) if query.patterns else ():
        if not (shown := snippet(texts(body), query)):
            continue
        key, place = row["session_key"], row["place"]
        story = stories[key] = stories.get(key) or _Story(reader, key)
        if not (turn := story.holding(row["piece"], place, row["turn_id"])):
            continue
        part = story.parts.get(turn.id)
        names = {(key, place, story.tip_after(turn).id), (key, place, part, shown.text)}
        if seen.isdisjoint(names):
            yield Hit(
                session=row["session"],
                tenant=row["tenant"],
                title=row["title"],
                part=part,
                branch=turn.id,
                turn=story.numbers[turn.id],
                ref=ref(place, shown.block),
                role=decode(body)["role"],
                at=row["at"],
                snippet=shown.text,
                marks=shown.marks,
            )
        seen |= names


def _offered(
    reader: Reader, tenant: str | None, query: Query, session: str | None
) -> Iterator[tuple[RowMapping, bytes]]:
    """The passages that have the query's hashes, each with its message."""
    hashes, visible = query.hashes, PASSAGES.order_by(passages.c.id.desc())
    if tenant is not None:
        hashes, visible = hashes | {tenant_hash(tenant)}, visible.where(sessions.c.tenant == tenant)
    if session is not None:
        visible = visible.where(sessions.c.id == session)
    for some in chunks(index.having(reader.database, hashes), READ_PASSAGES):
        with reader.database.reading() as connection:
            rows = connection.execute(visible.where(passages.c.id.in_(some))).mappings().all()
            bodies = histories.bodies(connection, [row["piece"] for row in rows])
        yield from ((row, bodies[row["piece"]]) for row in rows if row["piece"] in bodies)


class _Story:
    """A session's turns, and the lines that they are on."""

    def __init__(self, reader: Reader, key: bytes) -> None:
        self._database, turns = reader.database, reader.turns(key)
        self._turns = {turn.id: turn for turn in turns}
        self.numbers = {turn.id: number for number, turn in enumerate(turns, 1)}
        parts = reader.parts(key, turns)
        self.parts = {id: part.number for part in parts for id in part.turn_ids}
        self._tips: dict[str, Turn] = {}
        lines: list[Part | Branch] = [*parts, *reader.branches(key, turns)]
        for line in reversed(lines):  # a turn that is on several belongs to the first
            self._tips |= {turn.id: line.tip for turn in line.turns}
        self._pieces: dict[str, list[bytes | None]] = {}

    def tip_after(self, turn: Turn) -> Turn:
        return self._tips.get(turn.id, turn)

    def holding(self, piece: bytes, place: int, first_id: str) -> Turn | None:
        """The last turn of its line, unless the client has changed the message since it was first sent."""
        first = self._turns.get(first_id)
        candidates = chain([self.tip_after(first), first] if first else [], reversed(self._turns.values()))
        return next((turn for turn in candidates if self._pieces_of(turn)[place : place + 1] == [piece]), None)

    def _pieces_of(self, turn: Turn) -> list[bytes | None]:
        if turn.id not in self._pieces:
            with self._database.reading() as connection:
                self._pieces[turn.id] = [*histories.message_ids(connection, turn), turn.reply]
        return self._pieces[turn.id]
