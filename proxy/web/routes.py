"""The proxy's own routes that need a credential. Most are plain functions, so FastAPI runs them in threads."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import APIKeyHeader, HTTPBearer
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from proxy.messages.codec import decode, encode
from proxy.messages.errors import ApiError
from proxy.messages.masking import masked, masked_json, masker_for
from proxy.messages.prose import body
from proxy.messages.request import user_named
from proxy.store import steering
from proxy.store.reading import Order, Reader
from proxy.store.search.finding import matches_in
from proxy.store.totals import By, Period
from proxy.web import reports, search, shapes, totals
from proxy.web.access import Access, Tenant, chosen_tenant
from proxy.web.bodies import receive_body
from proxy.web.owners import file_name, user_reader
from proxy.web.reports import SessionReport
from proxy.web.story import as_markdown, messages_in

TEXT = r"^[^\x00]*$"  # PostgreSQL takes no NUL
Name = Annotated[str | None, Query(max_length=500, pattern=TEXT)]
Id = Annotated[str, Path(max_length=500, pattern=TEXT)]
User = Annotated[str | None, Query(max_length=1_000, pattern=TEXT, description="Only this end user's.")]
Start = Annotated[int, Query(ge=0)]
PartNumber = Annotated[int | None, Query(ge=1)]
EXTENSIONS = {"json": "json", "jsonl": "jsonl", "markdown": "md"}
STEERING_BYTES = 64 << 10

Given = TypeVar("Given", bound=shapes.Shape)


class _PrivateRoute(APIRoute):
    """Adds headers that stop caches from keeping a conversation, and browsers from rendering one as HTML.

    It also masks keys in all that the read token gets, so that no new route can forget to.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def privately(request: Request) -> Response:
            response = await handle(request)
            if response.body and request.app.state.access.role(request.headers) == "reader":
                response.body = await asyncio.to_thread(_masked, bytes(response.body), response.media_type)
                response.headers["content-length"] = str(len(response.body))
            response.headers.update({"cache-control": "no-store", "x-content-type-options": "nosniff"})
            return response

        return privately


def _masked(body: bytes, media_type: str | None) -> bytes:
    if media_type == "text/markdown":
        return masked(body.decode()).encode()
    lines = body.split(b"\n") if media_type == "application/jsonl" else [body]
    return b"\n".join(line and encode(masked_json(decode(line))) for line in lines)


router = APIRouter(
    route_class=_PrivateRoute,
    responses={code: {"model": shapes.Error} for code in ("4XX", 503)},
    # These only name the credentials in the schema. `access.py` checks them.
    dependencies=[Security(APIKeyHeader(name="x-api-key", auto_error=False)), Security(HTTPBearer(auto_error=False))],
)


def _reader(request: Request, tenant: Tenant, user: User = None) -> Reader:
    return user_reader(request.app.state.services.database, tenant, user)


Reading = Annotated[Reader, Depends(_reader)]


def _report(request: Request, tenant: Tenant, id: Id) -> SessionReport:
    return SessionReport(Reader(request.app.state.services.database, tenant), id)


Report = Annotated[SessionReport, Depends(_report)]


def _json(content: object) -> Response:
    """Conversations skip pydantic: it is slow on them, and would round their numbers."""
    return Response(encode(content), media_type="application/json")


@router.get("/access")
def get_access(request: Request) -> shapes.Rights:
    """What the credential that you sent may do."""
    access: Access = request.app.state.access
    role = access.role(request.headers)
    return shapes.Rights(role=role, tenant=access.readable_tenant(request.headers), can_change=role != "reader")


@router.get("/stats", response_model_exclude_unset=True)
def get_stats(
    request: Request, reader: Reading, by: By | None = None, since: Name = None
) -> totals.Stats | totals.Groups:
    """Totals over the sessions that you can read. `since` is a date, a time, or a span such as `12h` or `7d`."""
    now = request.app.state.services.clock()
    return totals.stats(Period(reader.database, reader.tenant, totals.start(since, now), reader.user), by)


@router.get("/search", name="search")
def search_messages(
    request: Request,
    reader: Reading,
    q: str,
    limit: Annotated[int, Query(ge=1, le=search.MOST_HITS)] = 20,
    offset: Annotated[int, Query(ge=0, le=search.MOST_SKIPPED)] = 0,
    session: Name = None,
) -> search.Hits:
    """The messages that have all the words of `q`, newest first."""
    search.check(q)
    services, role = request.app.state.services, request.app.state.access.role(request.headers)
    # Anybody can make up a key, so only a key that has sessions may cause a write.
    is_known = role != "tenant" or Reader(services.database, reader.tenant).sessions(1, None, None, "", "active")
    if services.settings.archive and is_known:
        search.catch_up(services.database)
    found = search.hits(reader, q, limit, offset, session, exact=role != "reader")
    return found if services.settings.archive else found.model_copy(update={"pending_turns": 0})


@router.get("/sessions/{id}/refs/{ref}/matches")
def list_matches(request: Request, report: Report, ref: str, q: str, branch: Name = None) -> search.Matches:
    """Where a message has the words of `q`, each with the text around it. The best match comes first."""
    search.check(q)
    exact = request.app.state.access.role(request.headers) != "reader"
    return search.Matches.model_validate({"data": matches_in(bytes(report.message(ref, branch).raw), q, exact=exact)})


@router.get("/sessions")
def list_sessions(
    reader: Reading,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    after_id: Name = None,
    before_id: Name = None,
    q: Name = None,
    order: Order = "created",
    nested: bool = False,
) -> shapes.Sessions:
    """Newest first, or the last `active`. `q` holds words to find in the id, title or model.

    `nested` puts each subagent right after its parent.
    """
    return reports.session_page(reader, limit, after_id, before_id, q or "", order, nest=nested)


@router.get("/sessions/{id}", response_model=shapes.SessionDetail, responses={304: {"description": "Not modified"}})
def get_session(report: Report, if_none_match: Annotated[str, Header()] = "") -> Response:
    """Totals, parts and branches. To follow a live session, send the last `etag` as `if-none-match`."""
    headers = {"etag": f'"{report.version()}"'}
    if headers["etag"] in if_none_match:
        return Response(status_code=304, headers=headers)
    return Response(report.detail().model_dump_json(), headers=headers, media_type="application/json")


@router.delete("/sessions/{id}")
async def delete_session(request: Request, tenant: Tenant, id: Id) -> shapes.Deleted:
    """Erase all that only this session and its subagents hold."""
    caller = request.app.state.access.readable_tenant(request.headers)
    if not (count := await request.app.state.services.eraser.session(caller, tenant, id)):
        raise ApiError(404, f"there is no session {id!r:.220}")
    return shapes.Deleted(id=id, sessions=count)


@router.delete("/users/{id:path}")
async def delete_user(
    request: Request, tenant: Tenant, id: Annotated[str, Path(max_length=1_000, pattern=TEXT)]
) -> shapes.DeletedUser:
    """Erase an end user's turns, and all that only those hold."""
    caller = request.app.state.access.readable_tenant(request.headers)
    if not (erased := await request.app.state.services.eraser.user(caller, tenant, user_named(id))):
        raise ApiError(404, f"there is no user {id!r:.220} in the sessions that this credential reaches")
    return shapes.DeletedUser(id=id, sessions=len(erased), turns=sum(erased.values()))


@router.delete("/tenants/{id}")
async def delete_tenant(request: Request, id: Id) -> shapes.Deleted:
    """Erase all of a tenant's sessions."""
    caller = request.app.state.access.readable_tenant(request.headers)
    if not (count := await request.app.state.services.eraser.tenant(caller, chosen_tenant(request, id))):
        raise ApiError(404, f"there is no tenant {id!r}")
    return shapes.Deleted(id=id, sessions=count)


@router.get(
    "/sessions/{id}/transcript",
    response_model=shapes.Transcript,
    responses={200: {"content": {"application/jsonl": {}, "text/markdown": {}}}},
)
def get_transcript(
    report: Report,
    branch: Name = None,
    part: PartNumber = None,
    format: Literal["json", "jsonl", "markdown"] = "json",
    start: Start = 0,
    speech: bool = False,
) -> Response:
    """The whole history with the last reply: of one `part`, or up to the turn that `branch` names.

    With neither, every format has every part. JSON has them in `parts`, and the latest also in `messages`.
    `start` leaves out that many messages, to follow a live session. `speech` says who spoke.
    """
    branch = report.chosen(branch, part)
    if format == "markdown":
        response = Response(as_markdown(report.story(branch), start), media_type="text/markdown")
    elif format == "jsonl":
        lines = (encode(message.json) + b"\n" for message in messages_in(report.story(branch))[start:])
        response = Response(b"".join(lines), media_type="application/jsonl")
    else:
        response = _json(report.transcript(branch, start, speech=speech))
    words = report.row["id"], report.owner, f"part-{part}" if part else ""
    name = file_name(*words, extension=EXTENSIONS[format])
    response.headers["content-disposition"] = f"inline; filename*=UTF-8''{quote(name)}"
    return response


@router.get("/sessions/{id}/turns")
def list_turns(report: Report, branch: Name = None, part: PartNumber = None, start: Start = 0) -> shapes.Turns:
    """Oldest first: all, a `part`'s, or those that lead to the turn that `branch` names. `start` leaves some out."""
    report.chosen(branch, part)
    return report.turns_of(part, start) if part else report.turns(branch, start)


@router.get("/sessions/{id}/view", response_model=shapes.View)
def get_view(
    request: Request,
    report: Report,
    turn: Name = None,
    part: PartNumber = None,
    shadow: bool = False,
    speech: bool = False,
) -> Response:
    """What went upstream at a turn, by id or number; else at the last of a `part`, by default the latest.

    `shadow`: what would have. `speech` says who spoke.
    """
    view = report.view(report.chosen(turn, part), shadow=shadow, speech=speech)
    if request.app.state.access.role(request.headers) == "reader":
        _, history = report.history(view["turn_id"])
        mask = masker_for(body(block) for message in history for block in message.blocks)
        view = masked_json(decode(encode(view)), mask)
    return _json(view)


@router.get("/sessions/{id}/compactions")
def list_compactions(report: Report) -> shapes.Compactions:
    """Oldest first."""
    return report.compactions()


@router.get("/sessions/{id}/removed")
def get_removed(report: Report, turn: Name = None) -> shapes.Removed:
    """What the compactions of a turn took out of the view. By default, the last turn that made any."""
    return report.removed(turn)


@router.get("/sessions/{id}/subagents")
def list_subagents(report: Report) -> shapes.Subagents:
    """The sessions that erasing this one takes with it."""
    return shapes.Subagents(data=report.subagents())


@router.get("/sessions/{id}/refs/{ref}", response_model=shapes.Original)
def get_original(report: Report, ref: str, branch: Name = None, part: PartNumber = None) -> Response:
    """One original message, such as `m41`, or one of its blocks, such as `m41.2`. `p1:m41` is in the first part."""
    return _json(report.original(ref, report.chosen(branch, part)))


async def _body(request: Request, _: Report) -> bytes:
    """A small body, read once the caller is known. FastAPI by itself would read any size, from anybody."""
    too_large = ApiError(413, f"the body is larger than {STEERING_BYTES >> 10} KB")
    try:
        return await receive_body(request, request.app.state.services.settings.body_timeout, STEERING_BYTES, too_large)
    except ClientDisconnect:
        raise ApiError(408, "the client left before its body had arrived") from None


Body = Annotated[bytes, Depends(_body)]


def _parsed(body: bytes, shape: type[Given]) -> Given:
    try:
        return shape.model_validate_json(body or b"{}")
    except ValidationError as error:
        causes = (f"{next(iter(each['loc']), 'the body')}: {each['msg']}" for each in error.errors())
        raise ApiError(400, "; ".join(causes)) from None


def _takes(shape: type[shapes.Shape], *, required: bool) -> dict[str, Any]:
    content = {"application/json": {"schema": shape.model_json_schema()}}
    return {"requestBody": {"required": required, "content": content}}


@router.get("/sessions/{id}/pins")
def list_pins(report: Report) -> shapes.Pins:
    """Oldest first."""
    return shapes.Pins(
        data=[shapes.Pin.model_validate(pin) for pin in steering.read(report.reader.database, report.key).pins]
    )


@router.post("/sessions/{id}/pins", openapi_extra=_takes(shapes.NewPin, required=True))
def add_pin(request: Request, report: Report, body: Body) -> shapes.Pin:
    """Put this text in every later carry-over of the session."""
    text, services = _parsed(body, shapes.NewPin).text, request.app.state.services
    pin = steering.add_pin(services.database, report.key, text, services.clock(), archives=services.settings.archive)
    return shapes.Pin.model_validate(pin)


@router.delete("/sessions/{id}/pins/{pin}")
def remove_pin(report: Report, pin: Id) -> shapes.Pin:
    """Leave it out of later carry-overs."""
    return shapes.Pin.model_validate(steering.remove_pin(report.reader.database, report.key, pin))


@router.post("/sessions/{id}/compact", status_code=202, openapi_extra=_takes(shapes.Focus, required=False))
def compact(request: Request, report: Report, body: Body) -> shapes.Focus:
    """Have the session summarised, on the next main turn that has something to cut."""
    focus, services = _parsed(body, shapes.Focus).focus or "", request.app.state.services
    if services.settings.shadow:
        raise ApiError(409, "in shadow mode nothing is edited, so a session cannot be compacted")
    asked = steering.request_compaction(
        services.database, report.key, focus, services.clock(), archives=services.settings.archive
    )
    return shapes.Focus(focus=asked.focus or None)
