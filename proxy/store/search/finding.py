"""From a query to its hits, each with a turn in whose transcript its ref can be read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from sqlalchemy import RowMapping, select

from proxy.messages import prose
from proxy.messages.blocks import CALLS, as_blocks
from proxy.messages.codec import Json, decode
from proxy.messages.history import ref
from proxy.messages.masking import masker_for
from proxy.planner.record import Turn
from proxy.store import histories
from proxy.store.branches import Branch, Part, Tree
from proxy.store.database import chunks
from proxy.store.histories import Histories
from proxy.store.reading import Reader
from proxy.store.schema import passages, sessions
from proxy.store.search import index
from proxy.store.search.snippets import Quote, quotes, snippet
from proxy.store.search.words import Query, tenant_hash, texts

READ_PASSAGES = 50


@dataclass(frozen=True)
class Hit:
    session: str
    tenant: str
    user: str | None
    title: str
    part: int | None
    branch: str
    turn: int
    ref: str
    role: str
    at: float
    snippet: str
    marks: list[tuple[int, int]]


def find(reader: Reader, typed: str, session: str | None = None, *, exact: bool = True) -> Iterator[Hit]:
    """The hits, newest first. Snippets show no keys; and unless `exact` is set, a key is not found either.

    A message is often stored more than once: as a reply and as the client's echo, or with a note and without.
    It is one hit.
    """
    query = Query(typed)
    stories: dict[bytes, _Story] = {}
    seen: set[tuple[object, ...]] = set()
    for row, body in _offered(reader, query, session) if query.patterns else ():
        if not (blocks := texts(body)):
            continue
        message = decode(body)
        mask = _masker(message)
        if not (shown := snippet(blocks if exact else list(map(mask, blocks)), query, mask)):
            continue
        key, place = row["session_key"], row["place"]
        story = stories[key] = stories.get(key) or _Story(reader, key)
        bringer = story.bringing(row["piece"], place, row["turn_id"])
        if reader.user is not None and not bringer:
            continue
        if not (turn := story.holding(row["piece"], place, bringer)):
            continue
        part = story.parts.get(turn.id)
        names = {(key, place, story.tip_after(turn).id), (key, place, part, shown.text)}
        if seen.isdisjoint(names):
            yield Hit(
                session=row["session"],
                tenant=row["tenant"],
                user=bringer.user if bringer else None,
                title=row["title"],
                part=part,
                branch=turn.id,
                turn=story.numbers[turn.id],
                ref=ref(place, shown.block),
                role=message["role"],
                at=row["at"],
                snippet=shown.text,
                marks=shown.marks,
            )
        seen |= names


def matches_in(body: bytes, typed: str, *, exact: bool = True) -> list[Quote]:
    """Where `find` sees these words in one message."""
    blocks = texts(body)
    return quotes(blocks if exact else list(map(_masker(decode(body)), blocks)), Query(typed))


def _masker(message: Json) -> Callable[[str], str]:
    """The texts that are searched leave out the names of a call's arguments, by which alone some secrets are known."""
    return masker_for(prose.body(block) for block in as_blocks(message["content"]) if block["type"] in CALLS)


def _offered(reader: Reader, query: Query, session: str | None) -> Iterator[tuple[RowMapping, bytes]]:
    """The passages that have the query's hashes, each with its message."""
    columns = (column for column in passages.c if column.name not in ("id", "words"))
    visible = select(*columns, sessions.c.id.label("session"), sessions.c.tenant, reader.title).where(reader.visible)
    visible = visible.join(sessions, sessions.c.key == passages.c.session_key).order_by(passages.c.id.desc())
    hashes = query.hashes if reader.tenant is None else query.hashes | {tenant_hash(reader.tenant)}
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
        self._reader, turns = reader, reader.turns(key)
        self._turns, self._tree = {turn.id: turn for turn in turns}, Tree(turns)
        self.numbers = {turn.id: number for number, turn in enumerate(turns, 1)}
        parts = reader.parts(turns)
        self.parts = {id: part.number for part in parts for id in part.turn_ids}
        self._tips: dict[str, Turn] = {}
        lines: list[Part | Branch] = [*parts, *self._tree.branches()]
        for line in reversed(lines):  # a turn that is on several belongs to the first
            self._tips |= {turn.id: line.tip for turn in line.turns}
        self._pieces: dict[str, list[bytes | None]] = {}

    def tip_after(self, turn: Turn) -> Turn:
        return self._tips.get(turn.id, turn)

    def bringing(self, piece: bytes, place: int, first_id: str) -> Turn | None:
        """The turn that brought a message, of the reader's user if it has one. Two users may have sent the same."""
        user, first = self._reader.user, self._turns.get(first_id)
        if user is None:
            return first
        for turn in (turn for turn in self._turns.values() if turn.user == user):
            parent = None if turn.starts_part else self._tree.parent(turn)
            echo = parent.length if parent else -1  # in a group chat, this is the reply to the speaker before
            is_new = place != echo if turn is first else echo < place <= turn.length
            if is_new and self._holds(turn, piece, place):
                return turn
        return None

    def holding(self, piece: bytes, place: int, first: Turn | None) -> Turn | None:
        """A turn whose transcript has the message: the last of its line, unless the client has since changed it."""
        candidates = chain([self.tip_after(first), first] if first else [], reversed(self._turns.values()))
        return next((turn for turn in candidates if self._holds(turn, piece, place)), None)

    def _holds(self, turn: Turn, piece: bytes, place: int) -> bool:
        if turn.id not in self._pieces:
            with self._reader.database.reading() as connection:
                self._pieces[turn.id] = [*Histories(connection, turn.session_key).message_ids(turn), turn.reply]
        return self._pieces[turn.id][place : place + 1] == [piece]
