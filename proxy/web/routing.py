"""What the routes that need a credential have in common."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import APIKeyHeader, HTTPBearer

from proxy.messages.codec import decode, encode
from proxy.messages.masking import masked, masked_json
from proxy.web import shapes

ERRORS: dict[int | str, dict[str, Any]] = {code: {"model": shapes.Error} for code in ("4XX", 503)}


class _PrivateRoute(APIRoute):
    """Adds headers that stop caches from keeping a conversation, and browsers from rendering one as HTML.

    It also masks keys in all that the read token gets, so that no new route can forget to.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def privately(request: Request) -> Response:
            response = await handle(request)
            if response.body and request.app.state.access.role(request.headers) == "reader":
                response.body = await asyncio.to_thread(_masked, bytes(response.body), response.media_type)
                response.headers["content-length"] = str(len(response.body))
            response.headers.update({"cache-control": "no-store", "x-content-type-options": "nosniff"})
            return response

        return privately


def _masked(body: bytes, media_type: str | None) -> bytes:
    if media_type == "text/markdown":
        return masked(body.decode()).encode()
    lines = body.split(b"\n") if media_type == "application/jsonl" else [body]
    return b"\n".join(line and encode(masked_json(decode(line))) for line in lines)


def private_router() -> APIRouter:
    """The credentials are named here only for the schema. `access.py` checks them."""
    credentials = APIKeyHeader(name="x-api-key", auto_error=False), HTTPBearer(auto_error=False)
    return APIRouter(route_class=_PrivateRoute, responses=ERRORS, dependencies=[Security(each) for each in credentials])
