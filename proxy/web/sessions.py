"""The routes that read and erase. They are plain functions, so FastAPI runs them in threads."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import APIKeyHeader, HTTPBearer

from proxy.messages.codec import encode
from proxy.messages.errors import ApiError
from proxy.messages.prose import markdown
from proxy.store.reading import Reader
from proxy.web import reports, shapes
from proxy.web.reports import SessionReport

TEXT = r"^[^\x00]*$"  # PostgreSQL takes no NUL
Name = Annotated[str | None, Query(max_length=500, pattern=TEXT)]
Id = Annotated[str, Path(max_length=500, pattern=TEXT)]
Start = Annotated[int, Query(ge=0)]
ERRORS: dict[int | str, dict[str, Any]] = {code: {"model": shapes.Error} for code in ("4XX", 503)}


class _PrivateRoute(APIRoute):
    """Adds headers that stop caches from keeping a conversation, and browsers from rendering one as HTML."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def privately(request: Request) -> Response:
            response = await handle(request)
            response.headers.update({"cache-control": "no-store", "x-content-type-options": "nosniff"})
            return response

        return privately


router = APIRouter(
    route_class=_PrivateRoute,
    responses=ERRORS,
    dependencies=[Security(APIKeyHeader(name="x-api-key", auto_error=False)), Security(HTTPBearer(auto_error=False))],
)


def _reader(request: Request, tenant: Name = None) -> Reader:
    """The admin may narrow its reading to one tenant."""
    allowed = request.app.state.access.readable_tenant(request.headers)
    if allowed is not None and tenant not in (None, allowed):
        raise ApiError(404, f"there is no tenant {tenant!r}")
    return Reader(request.app.state.services.database, allowed or tenant)


Reading = Annotated[Reader, Depends(_reader)]


def _report(reader: Reading, id: Id) -> SessionReport:
    return SessionReport(reader, id)


Report = Annotated[SessionReport, Depends(_report)]


def _json(content: object) -> Response:
    """Conversations skip pydantic: it is slow on them, and would round their numbers."""
    return Response(encode(content), media_type="application/json")


@router.get("/stats")
def stats(reader: Reading) -> shapes.Stats:
    """Totals over all the sessions that you can read."""
    return reports.stats(reader)


@router.get("/sessions")
def list_sessions(
    reader: Reading,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    after_id: Name = None,
    before_id: Name = None,
    q: Name = None,
) -> shapes.Sessions:
    """Newest first. `q` holds words to find in the id, title or model."""
    return reports.sessions(reader, limit, after_id, before_id, q or "")


@router.get("/sessions/{id}", response_model=shapes.SessionDetail, responses={304: {"description": "Not modified"}})
def get_session(report: Report, if_none_match: Annotated[str, Header()] = "") -> Response:
    """Totals and branches. To follow a live session, send the last `etag` as `if-none-match`."""
    headers = {"etag": f'"{report.version()}"'}
    if headers["etag"] in if_none_match:
        return Response(status_code=304, headers=headers)
    return Response(report.detail().model_dump_json(), headers=headers, media_type="application/json")


@router.delete("/sessions/{id}")
async def delete_session(request: Request, report: Report) -> shapes.Deleted:
    """Erase all that only this session and its subagents hold."""
    keys = await asyncio.to_thread(report.reader.keys, report.row)
    await request.app.state.services.erase(keys)
    return shapes.Deleted(id=report.row["id"], sessions=len(keys))


@router.delete("/tenants/{id}")
async def delete_tenant(request: Request, id: Id) -> shapes.Deleted:
    """Erase all of a tenant's sessions."""
    keys = await asyncio.to_thread(_reader(request, id).keys)
    if not keys:
        raise ApiError(404, f"there is no tenant {id!r}")
    await request.app.state.services.erase(keys)
    return shapes.Deleted(id=id, sessions=len(keys))


@router.get(
    "/sessions/{id}/transcript",
    response_model=shapes.Transcript,
    responses={200: {"content": {"application/jsonl": {}, "text/markdown": {}}}},
)
def get_transcript(
    report: Report,
    branch: Name = None,
    format: Literal["json", "jsonl", "markdown"] = "json",
    start: Start = 0,
) -> Response:
    """The whole history with the last reply: the main line, or up to the turn that `branch` names.

    `start` leaves out that many messages, to follow a live session.
    """
    if format == "markdown":
        return Response(markdown(report.history(branch)[1], start), media_type="text/markdown")
    if format == "jsonl":
        messages = list(report.history(branch)[1])[start:]
        return Response(b"".join(encode(message.json) + b"\n" for message in messages), media_type="application/jsonl")
    return _json(report.transcript(branch, start))


@router.get("/sessions/{id}/turns")
def list_turns(report: Report, branch: Name = None, start: Start = 0) -> shapes.Turns:
    """Oldest first: all of them, or those that lead to the turn that `branch` names. `start` leaves out that many."""
    return report.turns(branch, start)


@router.get("/sessions/{id}/view", response_model=shapes.View)
def get_view(report: Report, turn: Name = None, shadow: bool = False) -> Response:
    """What went upstream at a turn, by id or number; else at the main line's last. `shadow`: what would have."""
    return _json(report.view(turn, shadow=shadow))


@router.get("/sessions/{id}/compactions")
def list_compactions(report: Report) -> shapes.Compactions:
    """Oldest first."""
    return report.compactions()


@router.get("/sessions/{id}/refs/{ref}", response_model=shapes.Original)
def get_original(report: Report, ref: str, branch: Name = None) -> Response:
    """One original message, such as `m41`, or one of its blocks, such as `m41.2`."""
    return _json(report.original(ref, branch))
