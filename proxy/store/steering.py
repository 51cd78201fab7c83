"""What people tell a session from outside its client: notes to pin, and a request to compact."""

import re
import secrets
from dataclasses import dataclass

from sqlalchemy import Connection, LargeBinary, bindparam, delete, insert, literal, null, select, union_all, update

from proxy.messages.errors import ApiError
from proxy.planner.record import Turn
from proxy.store.database import Database, remembered_value
from proxy.store.records import marks_of
from proxy.store.schema import ARCHIVED, NO_ARCHIVE_SINCE, compact_requests, erasures, pins, remembered, sessions, turns

MOST_PINS = 20  # in a session
MOST_CHARS = 1_000  # of a pin or a focus
NOT_TEXT = re.compile("[\x00\ud800-\udfff]")  # PostgreSQL takes no NUL, and UTF-8 no half of a surrogate pair
UNARCHIVED = (
    "under --no-archive no text is stored, so a session takes no pin and no focus; "
    "put notes in --pinned-file, or compact with no focus"
)


@dataclass(frozen=True)
class Pin:
    id: str
    text: str
    at: float


@dataclass(frozen=True)
class CompactRequest:
    id: str
    focus: str
    checkpoint: bytes | None = None  # that a turn made for it, before that turn failed


@dataclass(frozen=True)
class Steering:
    pins: tuple[Pin, ...] = ()  # oldest first
    request: CompactRequest | None = None
    erased: frozenset[bytes] = frozenset()  # the marks of erasures that took the turn which this one continues

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(pin.text for pin in self.pins)


# Every turn asks, so the three tables are read in one query.
_asked, _key = compact_requests.c, bindparam("key", type_=LargeBinary)
_marks = [bindparam(name, type_=LargeBinary) for name in ("session_mark", "user_mark")]
_STEERING = union_all(
    select(literal("request"), _asked.id, _asked.focus, _asked.at, _asked.checkpoint).where(_asked.session_key == _key),
    select(literal("pin"), pins.c.id, pins.c.text, pins.c.at, null()).where(pins.c.session_key == _key),
    select(literal("erasure"), null(), null(), erasures.c.at, erasures.c.session_key).where(
        erasures.c.session_key.in_(_marks)
    ),
).order_by("at", "id")


def read(database: Database, key: bytes, previous: Turn | None = None) -> Steering:
    with database.reading() as connection:
        return _read(connection, key, previous)


def add_pin(database: Database, key: bytes, text: str, now: float, *, archives: bool | None = None) -> Pin:
    """Pins a note. Text that is pinned already gives the existing pin, so a call is safe to repeat.

    `archives` is the proxy's setting, which a command does not know.
    """
    if not (text := _checked(text, "a pin")):
        raise ApiError(400, "a pin needs some text")
    with database.writing() as connection:
        _lock(connection, key)
        _check_archived(connection, key, archives)
        earlier = {pin.text: pin for pin in _read(connection, key).pins}
        if text in earlier:
            return earlier[text]
        if len(earlier) >= MOST_PINS:
            raise ApiError(400, f"a session takes {MOST_PINS} pins; remove one first")
        pin = Pin(secrets.token_hex(3), text, now)
        connection.execute(insert(pins).values(session_key=key, id=pin.id, text=text, at=now))
    return pin


def remove_pin(database: Database, key: bytes, id: str) -> Pin:
    if not (found := [pin for pin in read(database, key).pins if pin.id == id]):
        raise ApiError(404, f"the session has no pin {id!r:.60}")
    with database.writing() as connection:
        connection.execute(delete(pins).where(pins.c.session_key == key, pins.c.id == id))
    database.scrub()
    return found[0]


def request_compaction(
    database: Database, key: bytes, focus: str, now: float, *, archives: bool | None = None
) -> CompactRequest:
    """Asks for the session's next turn to compact. This replaces any request that is still waiting."""
    request = CompactRequest(secrets.token_hex(8), _checked(focus, "a focus"))
    with database.writing() as connection:
        _lock(connection, key)
        if request.focus:
            _check_archived(connection, key, archives)
        connection.execute(delete(compact_requests).where(_asked.session_key == key))
        connection.execute(insert(compact_requests).values(session_key=key, id=request.id, focus=request.focus, at=now))
    return request


def note_checkpoint(database: Database, key: bytes, id: str, checkpoint: bytes) -> None:
    change = update(compact_requests).where(_asked.session_key == key, _asked.id == id)
    with database.writing() as connection:
        connection.execute(change.values(checkpoint=checkpoint))


def close_request(database: Database, key: bytes, id: str) -> None:
    """Removes a request that has been served. A newer one, made during the turn, has another id and stays."""
    with database.writing() as connection:
        connection.execute(delete(compact_requests).where(_asked.session_key == key, _asked.id == id))


def note_archiving(database: Database, archives: bool, now: float) -> None:
    """Call at start, so that commands, which do not know the proxy's settings, store no text under `--no-archive`."""
    with database.reading() as connection:
        if archives and not remembered_value(connection, NO_ARCHIVE_SINCE):
            return
    with database.writing() as connection:
        database.upsert(connection, remembered, name=NO_ARCHIVE_SINCE, value=b"" if archives else str(now).encode())


def _read(connection: Connection, key: bytes, previous: Turn | None = None) -> Steering:
    pinned, request, erased = [], None, set()
    marks = marks_of(previous) if previous else [b""]
    keys = {"key": key, "session_mark": marks[0], "user_mark": marks[-1]}
    for kind, id, text, at, piece in connection.execute(_STEERING, keys):
        if kind == "pin":
            pinned.append(Pin(id, text, at))
        elif kind == "request":
            request = CompactRequest(id, text, piece)
        elif previous and at >= previous.at:
            erased.add(piece)
    return Steering(tuple(pinned), request, frozenset(erased))


def _lock(connection: Connection, key: bytes) -> None:
    """Locks the session's row, so that the limits hold across replicas."""
    if connection.scalar(select(sessions.c.key).where(sessions.c.key == key).with_for_update()) is None:
        raise ApiError(404, "the session has been erased")


def _check_archived(connection: Connection, key: bytes, archives: bool | None) -> None:
    """Refuses text for a session that is not archived.

    A command goes by the session's latest turn, and by the last proxy to start, if that was after the turn.
    """
    query = select(ARCHIVED, turns.c.at).where(turns.c.session_key == key).order_by(turns.c.at.desc()).limit(1)
    archived, at = connection.execute(query).first() or (True, 0)
    if archives is None:
        archives = float(remembered_value(connection, NO_ARCHIVE_SINCE) or 0) <= at
    if not (archives and archived):
        raise ApiError(409, UNARCHIVED)


def _checked(text: str, what: str) -> str:
    if len(text := text.strip()) > MOST_CHARS:
        raise ApiError(400, f"{what} takes up to {MOST_CHARS:,} characters, not {len(text):,}")
    if NOT_TEXT.search(text):
        raise ApiError(400, f"{what} must be UTF-8 text with no NUL")
    return text
