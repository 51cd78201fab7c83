"""Turns the proxy's own errors into responses in the shape of the request's route."""

from collections.abc import Callable
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from proxy.messages.errors import ApiError
from proxy.relay.routes import route_of
from proxy.store.database import StoreError


async def refuse(request: Request, error: ApiError | HTTPException | RequestValidationError | StoreError) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        headers = error.headers
        error = ApiError(error.status_code, f"{request.method} {request.scope['path']}: {error.detail}")
    elif isinstance(error, RequestValidationError):
        error = ApiError(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    elif isinstance(error, StoreError):
        error = ApiError(503, "the store is not answering; the proxy's log says why")
        await request.app.state.services.store.probe()
    reply = route_of(request.scope["raw_path"].decode("latin-1")).refusal(error)
    response = Response(reply.body, reply.status, headers)
    response.raw_headers += reply.headers
    return response


HANDLERS: dict[Any, Callable[..., Any]] = dict.fromkeys(
    (ApiError, HTTPException, RequestValidationError, StoreError), refuse
)
