"""`GET /search`, which the `search` command prints too, and where a hit's words are in its message."""

import time
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Annotated

from fastapi import Query, Request

from proxy.messages.errors import ApiError
from proxy.store.database import StoreError
from proxy.store.reading import Reader
from proxy.store.search import index
from proxy.store.search.finding import find, matches_in
from proxy.web import sessions
from proxy.web.owners import owner
from proxy.web.routing import private_router
from proxy.web.shapes import Shape

QUERY_CHARS = 500
MOST_HITS, MOST_SKIPPED = 100, 1_000
CATCH_UP_SECONDS = 2

router = private_router()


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


@router.get("/search")
def search(
    request: Request,
    reader: sessions.Reading,
    q: str,
    limit: Annotated[int, Query(ge=1, le=MOST_HITS)] = 20,
    offset: Annotated[int, Query(ge=0, le=MOST_SKIPPED)] = 0,
    session: sessions.Name = None,
) -> Hits:
    """The messages that have all the words of `q`, newest first."""
    services, deadline = request.app.state.services, time.monotonic() + CATCH_UP_SECONDS
    check(q)
    # Anybody can make up a key, and must not get to write with it.
    role = request.app.state.access.role(request.headers)
    is_known = role != "tenant" or Reader(services.database, reader.tenant).sessions(1, None, None, "", "active")
    with suppress(StoreError):  # a store that cannot be written can still be searched
        for _ in index.catching_up(services.database) if services.settings.archive and is_known else ():
            if time.monotonic() > deadline:
                break
    found = hits(reader, q, limit, offset, session, exact=role != "reader")
    return found if services.settings.archive else found.model_copy(update={"pending_turns": 0})


@router.get("/sessions/{id}/refs/{ref}/matches")
def list_matches(request: Request, report: sessions.Report, ref: str, q: str, branch: sessions.Name = None) -> Matches:
    """Where a message has the words of `q`, each with the text around it. The best match comes first."""
    check(q)
    exact = request.app.state.access.role(request.headers) != "reader"
    return Matches.model_validate({"data": matches_in(bytes(report.message(ref, branch).raw), q, exact=exact)})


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
