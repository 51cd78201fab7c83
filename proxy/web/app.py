"""Puts the app together: the forwarded routes, the proxy's own, the page, and how errors are answered."""

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

import httpx
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.messages.errors import ApiError
from proxy.relay.metrics import Metrics
from proxy.relay.routes import route_of
from proxy.relay.services import Services
from proxy.relay.upstream import Upstream, network
from proxy.settings import Settings
from proxy.store.database import Database, StoreError
from proxy.store.steering import note_archiving
from proxy.web import public, routes
from proxy.web.access import Access
from proxy.web.forwarding import PATHS, Forwarding

log = logging.getLogger(__name__)


def create_app(
    settings: Settings,
    clock: Callable[[], float] = time.time,
    transport: httpx.AsyncBaseTransport | None = None,
    *,
    is_server: bool = True,
) -> FastAPI:
    """Raises BadSettings or StoreError if it cannot start. A `transport` takes the place of the network.

    Only a server sets its store's retention limits. `run` and `proxy.running` pass `is_server=False`.
    """

    def store_was_lost() -> None:
        metrics.store_errors.inc()
        log.error("The store at %s was lost. A new one fills from each conversation's next turn", database.name)

    settings, transport = _way_upstream(settings, transport)
    metrics = Metrics()
    database = Database(settings.data_dir, settings.plain_database_url, store_was_lost)
    try:
        note_archiving(database, settings.archive, clock())
    except StoreError as error:
        log.warning("The store could not note whether this proxy archives: %s", error)
    upstream = Upstream(str(settings.upstream), settings.upstream_timeout, transport)
    services = Services(settings, database, upstream, metrics, clock, is_server=is_server)
    access = Access(services)
    if settings.metrics_port:
        metrics.serve(settings.metrics_port)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        housekeeping = services.housekeeping.start()
        yield
        for task in housekeeping:
            task.cancel()
        await services.close()

    forwarding = Forwarding(services, access)
    app = FastAPI(
        title="compact-proxy",
        version=version("compact-proxy"),
        docs_url=None,  # these two pages load scripts from other sites
        redoc_url=None,
        routes=[Route(path, forwarding) for path in PATHS],
        exception_handlers=dict.fromkeys((ApiError, HTTPException, RequestValidationError, StoreError), refuse),
        lifespan=lifespan,
        # FastAPI's own telemetry records URLs and the messages of errors, and either can hold a conversation's text.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.services, app.state.access = services, access
    app.add_middleware(ReadTokenGuard, access)
    app.include_router(routes.router)
    app.include_router(public.router)
    return app


def _way_upstream(
    settings: Settings, transport: httpx.AsyncBaseTransport | None
) -> tuple[Settings, httpx.AsyncBaseTransport]:
    if not settings.sign_aws:
        return settings, transport or network(str(settings.upstream))
    from proxy.relay.signing import Signing, with_bedrock_upstream  # botocore is an extra

    settings = with_bedrock_upstream(settings)
    return settings, Signing(transport or network(str(settings.upstream)), str(settings.upstream))


async def refuse(request: Request, error: ApiError | HTTPException | RequestValidationError | StoreError) -> Response:
    """Answers with one of the proxy's own errors, in the shape that the request's route uses."""
    headers = None
    if isinstance(error, HTTPException):
        headers = error.headers
        error = ApiError(error.status_code, f"{request.method} {request.scope['path']}: {error.detail}")
    elif isinstance(error, RequestValidationError):
        error = ApiError(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    elif isinstance(error, StoreError):
        error = ApiError(503, "the store is not answering; the proxy's log says why")
        await request.app.state.services.store.probe()
    reply = route_of(request.scope["raw_path"].decode("latin-1")).refusal(error)
    response = Response(reply.body, reply.status, headers)
    response.raw_headers += reply.headers
    return response


class ReadTokenGuard:
    """Refuses every change that comes with the read token, on any route. A turn is a change too, since it is stored."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        changes = scope["type"] == "http" and scope["method"] not in ("GET", "HEAD")
        if changes and self._access.role(Headers(scope=scope)) == "reader":
            error = ApiError(403, "the read token only reads; use your own key")
            response = await refuse(Request(scope), error)
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)
