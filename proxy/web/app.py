"""Puts the app together."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.routing import Route

from proxy.messages.errors import ApiError
from proxy.relay.services import Services
from proxy.settings import Settings
from proxy.store.database import StoreError
from proxy.web import page, sessions, shapes
from proxy.web.access import Access
from proxy.web.forwarding import Forwarding


def create_app(settings: Settings, clock: Callable[[], float] = time.time) -> FastAPI:
    """Raises BadSettings or StoreError if it cannot start."""
    services = Services(settings, clock)
    access = Access(services)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        services.spawn(services.retain())
        yield
        await services.close()

    forwarding = Forwarding(services, access)
    app = FastAPI(
        title="compact-proxy",
        version=version("compact-proxy"),
        lifespan=lifespan,
        routes=[Route("/v1/{rest:path}", forwarding), Route("/api/{rest:path}", forwarding)],
        docs_url=None,  # those pages load scripts from elsewhere
        redoc_url=None,
        exception_handlers=dict.fromkeys((ApiError, StoreError, HTTPException, RequestValidationError), _refusal),
    )
    app.state.services, app.state.access = services, access
    app.include_router(sessions.router)
    app.include_router(page.router)

    @app.get("/healthz", response_model_exclude_none=True)
    async def healthz() -> shapes.Health:
        """The process answers."""
        return shapes.Health(status="ok")

    @app.get("/readyz")
    async def readyz() -> shapes.Health:
        """Always 200, since turns go on without the store. The body says if it is failing; the log says why."""
        await services.memory.probe()
        failing = services.memory.trouble is not None
        return shapes.Health(status="degraded" if failing else "ok", store="failing" if failing else "ok")

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


async def _refusal(request: Request, error: Exception) -> Response:
    """Every error of ours has the API's shape."""
    headers = None
    if isinstance(error, RequestValidationError):
        error = ApiError(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    elif isinstance(error, HTTPException):
        headers = error.headers
        error = ApiError(error.status_code, f"{request.method} {request.scope['path']}: {error.detail}")
    elif not isinstance(error, ApiError):
        error = ApiError(503, "the store is not answering; the proxy's log says why")
        await request.app.state.services.memory.probe()
    return JSONResponse(error.body(), error.status, headers)
