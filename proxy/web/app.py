"""Puts the app together: the forwarded routes, the proxy's own, and the page."""

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

import httpx
from fastapi import FastAPI
from starlette.routing import Route

from proxy.relay.metrics import Metrics
from proxy.relay.services import Services
from proxy.relay.upstream import Upstream, network
from proxy.settings import Settings
from proxy.store.database import Database, StoreError
from proxy.store.steering import note_archiving
from proxy.web import page, probes, refusals, rights, search, sessions, steering, totals
from proxy.web.access import Access, ReadTokenGuard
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

    A server owns its store's retention limits. A proxy that lasts for one command is none.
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
        exception_handlers=refusals.HANDLERS,
        lifespan=lifespan,
        # FastAPI's own telemetry records URLs and the messages of errors, and either can hold a conversation's text.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.services, app.state.access = services, access
    app.add_middleware(ReadTokenGuard, access)
    for routes in (totals, search, sessions, steering, rights, page, probes):
        app.include_router(routes.router)
    return app


def _way_upstream(
    settings: Settings, transport: httpx.AsyncBaseTransport | None
) -> tuple[Settings, httpx.AsyncBaseTransport]:
    if not settings.sign_aws:
        return settings, transport or network(str(settings.upstream))
    from proxy.relay.signing import Signing, with_bedrock_upstream  # botocore is an extra

    settings = with_bedrock_upstream(settings)
    return settings, Signing(transport or network(str(settings.upstream)), str(settings.upstream))
