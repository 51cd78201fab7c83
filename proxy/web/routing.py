"""What the routes that need a credential have in common."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import APIKeyHeader, HTTPBearer

from proxy.web import shapes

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


def private_router() -> APIRouter:
    """The credentials are named here only for the schema. `access.py` checks them."""
    credentials = APIKeyHeader(name="x-api-key", auto_error=False), HTTPBearer(auto_error=False)
    return APIRouter(route_class=_PrivateRoute, responses=ERRORS, dependencies=[Security(each) for each in credentials])
