"""Puts the app together: the forwarded routes, the proxy's own, and the page."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from starlette.routing import Route

from proxy.relay.services import Services
from proxy.settings import Settings
from proxy.web import page, probes, refusals, sessions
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
        docs_url=None,  # these two pages load scripts from other sites
        redoc_url=None,
        routes=[Route("/v1/{rest:path}", forwarding), Route("/api/{rest:path}", forwarding)],
        exception_handlers=refusals.HANDLERS,
        lifespan=lifespan,
    )
    app.state.services, app.state.access = services, access
    for router in (sessions.router, page.router, probes.router):
        app.include_router(router)
    return app
