"""The routes that hold no conversation, and so need no credential: the page's files, and the probes."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from proxy.web import shapes

FOLDER = Path(__file__).with_name("ui")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
ASSETS = {path.name for path in FOLDER.iterdir() if path.suffix in TYPES} - {"index.html"}
POLICY = [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses to parse any string as markup or script.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
]
HEADERS = {
    "content-security-policy": "; ".join(POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-cache",  # so that an upgrade never mixes old modules with new
}

router = APIRouter()


@router.get("/", include_in_schema=False)
async def root() -> RedirectResponse:
    return RedirectResponse("ui")  # relative, so that it holds under a gateway's prefix


@router.get("/ui", include_in_schema=False)
async def page() -> FileResponse:
    return _file("index.html")


@router.get("/ui/{name}", include_in_schema=False)
async def asset(name: str) -> FileResponse:
    if name not in ASSETS:
        raise HTTPException(404)
    return _file(name)


def _file(name: str) -> FileResponse:
    path = FOLDER / name
    return FileResponse(path, headers=HEADERS, media_type=TYPES[path.suffix])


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
