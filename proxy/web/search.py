"""Search across sessions, for `GET /search` and the `search` command."""

import time
from contextlib import suppress
from datetime import datetime
from itertools import islice

from proxy.messages.errors import ApiError
from proxy.store.database import Database, StoreError
from proxy.store.reading import Reader
from proxy.store.search import index
from proxy.store.search.finding import find
from proxy.web.owners import owner
from proxy.web.shapes import Shape

QUERY_CHARS = 500
MOST_HITS, MOST_SKIPPED = 100, 1_000
CATCH_UP_SECONDS = 2


class Hit(Shape):
    session: str
    tenant: str
    user: str | None
    """The end user whose turn brought the message."""
    owner: str
    title: str
    part: int | None
    """Null for a request that is in none of the session's parts, such as for a title."""
    branch: str
    """The id of a turn. Give it as `branch` to read the ref."""
    turn: int
    """That turn's number."""
    ref: str
    role: str
    at: datetime
    snippet: str
    marks: list[tuple[int, int]]
    """Where each match starts and ends in the snippet, in code points."""


class Hits(Shape):
    data: list[Hit]
    has_more: bool
    pending_turns: int
    """Turns that are not in the index yet, as after an upgrade."""


class Match(Shape):
    block: int
    before: str
    text: str
    """As the message spells it."""
    after: str


class Matches(Shape):
    data: list[Match]


def catch_up(database: Database) -> None:
    """Indexes the newest turns, for a short while at most."""
    deadline = time.monotonic() + CATCH_UP_SECONDS
    with suppress(StoreError):  # a store that cannot be written can still be searched
        for _ in index.catching_up(database):
            if time.monotonic() > deadline:
                break


def check(typed: str) -> None:
    if not typed.strip():
        raise ApiError(400, "there are no words to search for")
    if len(typed) > QUERY_CHARS:
        raise ApiError(400, f"a search may have {QUERY_CHARS} characters at most")


def hits(reader: Reader, typed: str, limit: int, offset: int, session: str | None, *, exact: bool = True) -> Hits:
    found = list(islice(find(reader, typed, session, exact=exact), offset, offset + limit + 1))
    data = [Hit(**vars(hit), owner=owner(hit.tenant, [hit.user] if hit.user else [])) for hit in found[:limit]]
    pending = index.pending_turns(reader.database, reader.tenant)
    return Hits(data=data, has_more=len(found) > limit, pending_turns=pending)
