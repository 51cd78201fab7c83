"""What people tell a session from outside its client: notes to pin, and a request to compact."""

import re
import secrets
from dataclasses import dataclass

from sqlalchemy import Connection, LargeBinary, bindparam, delete, insert, literal, null, select, union_all, update

from proxy.messages.errors import ApiError
from proxy.store.database import Database
from proxy.store.schema import compact_requests, pins, sessions, turns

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


# Every turn asks, so both tables are read in one query.
_asked, _key = compact_requests.c, bindparam("key", type_=LargeBinary)
_STEERING = union_all(
    select(literal(False), _asked.id, _asked.focus, _asked.at, _asked.checkpoint).where(_asked.session_key == _key),
    select(literal(True), pins.c.id, pins.c.text, pins.c.at, null()).where(pins.c.session_key == _key),
).order_by("at", "id")


def read(database: Database, key: bytes) -> Steering:
    with database.reading() as connection:
        return _read(connection, key)


def last_active(database: Database, id: str | None = None) -> str | None:
    """The session that had the latest turn, as `tenant/id`: of those with this id, or of all but subagents'."""
    among = sessions.c.id == id if id else sessions.c.parent.is_(None)
    query = select(sessions).where(among).order_by(sessions.c.updated_at.desc()).limit(1)
    with database.reading() as connection:
        row = connection.execute(query).first()
    return f"{row.tenant}/{row.id}" if row else None


def add_pin(database: Database, key: bytes, text: str, now: float) -> Pin:
    """Text that is pinned already gives that pin, so a call can be made again."""
    if not (text := _checked(text, "a pin")):
        raise ApiError(400, "a pin needs some text")
    with database.writing() as connection:
        _lock(connection, key)
        _check_archived(connection, key)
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


def request_compaction(database: Database, key: bytes, focus: str, now: float) -> CompactRequest:
    """It takes the place of one that is still waiting."""
    request = CompactRequest(secrets.token_hex(8), _checked(focus, "a focus"))
    with database.writing() as connection:
        _lock(connection, key)
        if request.focus:
            _check_archived(connection, key)
        connection.execute(delete(compact_requests).where(_asked.session_key == key))
        connection.execute(insert(compact_requests).values(session_key=key, id=request.id, focus=request.focus, at=now))
    return request


def note_checkpoint(database: Database, key: bytes, id: str, checkpoint: bytes) -> None:
    change = update(compact_requests).where(_asked.session_key == key, _asked.id == id)
    with database.writing() as connection:
        connection.execute(change.values(checkpoint=checkpoint))


def close_request(database: Database, key: bytes, id: str) -> None:
    """By its id, since a newer request may have come during the turn."""
    with database.writing() as connection:
        connection.execute(delete(compact_requests).where(_asked.session_key == key, _asked.id == id))


def _read(connection: Connection, key: bytes) -> Steering:
    pinned, request = [], None
    for is_pin, id, text, at, checkpoint in connection.execute(_STEERING, {"key": key}):
        if is_pin:
            pinned.append(Pin(id, text, at))
        else:
            request = CompactRequest(id, text, checkpoint)
    return Steering(tuple(pinned), request)


def _lock(connection: Connection, key: bytes) -> None:
    """Locks the session's row, so that the limits hold across replicas."""
    if connection.scalar(select(sessions.c.key).where(sessions.c.key == key).with_for_update()) is None:
        raise ApiError(404, "the session has been erased")


def _check_archived(connection: Connection, key: bytes) -> None:
    """By the session's latest turn, since a command does not know the proxy's settings."""
    latest = select(turns.c.preamble).where(turns.c.session_key == key).order_by(turns.c.at.desc()).limit(1)
    if connection.scalar(latest) == b"":
        raise ApiError(409, UNARCHIVED)


def _checked(text: str, what: str) -> str:
    if len(text := text.strip()) > MOST_CHARS:
        raise ApiError(400, f"{what} takes up to {MOST_CHARS:,} characters, not {len(text):,}")
    if NOT_TEXT.search(text):
        raise ApiError(400, f"{what} must be UTF-8 text with no NUL")
    return text
