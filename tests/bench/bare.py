"""The yardstick: the least that a FastAPI and httpx proxy can do. Arguments: its port and upstream's URL."""

import sys

import httpx
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask


def pass_through(upstream):
    app, client = FastAPI(), httpx.AsyncClient(base_url=upstream, timeout=60)

    @app.get("/readyz")
    async def ready():
        return {}

    @app.post("/v1/messages")
    async def messages(request: Request):
        headers = [pair for pair in request.headers.raw if pair[0] != b"host"]
        target = f"/v1/messages?{request.url.query}"
        outgoing = client.build_request("POST", target, headers=headers, content=await request.body())
        reply = await client.send(outgoing, stream=True)
        kind, close = reply.headers["content-type"], BackgroundTask(reply.aclose)
        return StreamingResponse(reply.aiter_raw(), reply.status_code, media_type=kind, background=close)

    return app


if __name__ == "__main__":
    port, upstream = sys.argv[1:]
    uvicorn.run(pass_through(upstream), port=int(port), loop="uvloop", access_log=False, timeout_keep_alive=75)
