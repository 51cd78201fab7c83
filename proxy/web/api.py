"""The proxy's own routes, typed, with their OpenAPI schema."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import State

from proxy.messages.errors import ApiError
from proxy.web import page, probes, refusals, sessions, shapes


def create_api(state: State) -> FastAPI:
    api = FastAPI(
        title="compact-proxy",
        version=version("compact-proxy"),
        docs_url=None,  # those pages load scripts from elsewhere
        redoc_url=None,
        exception_handlers=refusals.HANDLERS | {RequestValidationError: _invalid},
    )
    api.state = state
    api.include_router(sessions.router)
    api.include_router(page.router)
    # For the schema. The app answers these before they get here.
    api.get("/healthz", response_model=shapes.Health)(probes.healthz)
    api.get("/readyz", response_model=shapes.Health)(probes.readyz)
    api.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})(probes.metrics)
    return api


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    causes = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
    return await refusals.refuse(request, ApiError(400, causes))
