"""The routes that a supervisor or a monitor polls. They need no credential."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from proxy.web import shapes

router = APIRouter()


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", response_model=shapes.Health)
async def healthz() -> Response:
    """The process answers."""
    return JSONResponse({"status": "ok"})


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", response_model=shapes.Health)
async def readyz(request: Request) -> Response:
    """Always 200, since turns go on without the store. The body says if it is failing; the log says why."""
    services = request.app.state.services
    await asyncio.gather(services.store.probe(), services.files.probe())
    return JSONResponse(
        {"status": "ok", "store": "ok"} if services.healthy else {"status": "degraded", "store": "failing"}
    )


@router.head("/metrics", include_in_schema=False)
@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.services.metrics.registry), media_type=CONTENT_TYPE_LATEST)
