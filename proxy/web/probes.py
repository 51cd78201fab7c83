"""The routes that a supervisor or a monitor polls. They need no credential."""

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response


async def healthz(_: Request) -> Response:
    """The process answers."""
    return JSONResponse({"status": "ok"})


async def readyz(request: Request) -> Response:
    """Always 200, since turns go on without the store. The body says if it is failing; the log says why."""
    memory = request.app.state.services.memory
    await memory.probe()
    return JSONResponse(
        {"status": "degraded", "store": "failing"} if memory.trouble else {"status": "ok", "store": "ok"}
    )


async def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.services.metrics.registry), media_type=CONTENT_TYPE_LATEST)
