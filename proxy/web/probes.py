"""The routes that a supervisor or a monitor polls. They need no credential."""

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
    store = request.app.state.services.store
    await store.probe()
    return JSONResponse(
        {"status": "degraded", "store": "failing"} if store.trouble else {"status": "ok", "store": "ok"}
    )


@router.head("/metrics", include_in_schema=False)
@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.services.metrics.registry), media_type=CONTENT_TYPE_LATEST)
