"""Puts the app together: what turns and probes need at once, and the rest when it is first asked for."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.datastructures import State
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.relay.services import Services
from proxy.settings import Settings
from proxy.web import probes, refusals
from proxy.web.access import Access
from proxy.web.forwarding import Forwarding


def create_app(settings: Settings, clock: Callable[[], float] = time.time) -> Starlette:
    """Raises BadSettings or StoreError if it cannot start."""
    services = Services(settings, clock)
    access = Access(services)
    state = State({"services": services, "access": access})

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        services.spawn(services.retain())
        yield
        await services.close()

    forwarding = Forwarding(services, access)
    routes = [
        Route("/v1/{rest:path}", forwarding),
        Route("/api/{rest:path}", forwarding),
        Route("/healthz", probes.healthz),
        Route("/readyz", probes.readyz),
        Route("/metrics", probes.metrics),
    ]
    app = Starlette(routes=routes, lifespan=lifespan, exception_handlers=refusals.HANDLERS)
    app.state, app.router.default = state, _DeferredApi(state)
    return app


class _DeferredApi:
    """FastAPI and the typed routes would take a third of the time to start, and no turn needs them."""

    def __init__(self, state: State) -> None:
        self._state, self._loading = state, asyncio.Lock()
        self._api: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._loading:
            self._api = self._api or await asyncio.to_thread(self._load)
        await self._api(scope, receive, send)

    def _load(self) -> ASGIApp:
        from proxy.web.api import create_api

        return create_api(self._state)
