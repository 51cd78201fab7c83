"""The routes that read and erase. They are plain functions, so FastAPI runs them in threads."""

from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import Depends, Header, Path, Query, Request, Response

from proxy.messages.codec import decode, encode
from proxy.messages.errors import ApiError
from proxy.messages.masking import masked_json, masker_for
from proxy.messages.prose import body
from proxy.messages.request import user_named
from proxy.store.reading import Order, Reader
from proxy.web import listing, shapes, story
from proxy.web.access import Tenant, chosen_tenant
from proxy.web.owners import file_name, user_reader
from proxy.web.reports import SessionReport
from proxy.web.routing import private_router

TEXT = r"^[^\x00]*$"  # PostgreSQL takes no NUL
Name = Annotated[str | None, Query(max_length=500, pattern=TEXT)]
Id = Annotated[str, Path(max_length=500, pattern=TEXT)]
User = Annotated[str | None, Query(max_length=1_000, pattern=TEXT, description="Only this end user's.")]
Start = Annotated[int, Query(ge=0)]
PartNumber = Annotated[int | None, Query(ge=1)]
EXTENSIONS = {"json": "json", "jsonl": "jsonl", "markdown": "md"}

router = private_router()


def _reader(request: Request, tenant: Tenant, user: User = None) -> Reader:
    return user_reader(request.app.state.services.database, tenant, user)


Reading = Annotated[Reader, Depends(_reader)]


def _report(request: Request, tenant: Tenant, id: Id) -> SessionReport:
    return SessionReport(Reader(request.app.state.services.database, tenant), id)


Report = Annotated[SessionReport, Depends(_report)]


def _json(content: object) -> Response:
    """Conversations skip pydantic: it is slow on them, and would round their numbers."""
    return Response(encode(content), media_type="application/json")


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
    return listing.page(reader, limit, after_id, before_id, q or "", order, nest=nested)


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
        raise ApiError(404, f"there is no user {id!r:.220}")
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
        response = Response(story.as_markdown(report.story(branch), start), media_type="text/markdown")
    elif format == "jsonl":
        lines = (encode(message.json) + b"\n" for message in story.messages(report.story(branch))[start:])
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
