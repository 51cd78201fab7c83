"""An API that answers at once. The simulator checks and bills each request, which would drown what we measure.

Its argument is its port. The query says which `turn` to answer, in how many more `words`, at what `pace` in seconds,
and how many streams must be open `together` before any goes on.
"""

import asyncio
import sys
from contextlib import suppress
from functools import cache

import uvloop
from aiohttp import web
from msgspec.json import encode

from proxy.simulator import text
from proxy.simulator.app import summarise
from tests.bench.workload import events

BYTES_PER_TOKEN = 3.3
barrier = cache(asyncio.Barrier)


async def messages(request):
    tokens = round(sum([len(chunk) async for chunk in request.content.iter_any()]) / BYTES_PER_TOKEN)
    if request.headers.get("x-compact-purpose") == "summary":
        summary = {"role": "assistant", "content": [text(summarise(request))], "stop_reason": "end_turn"}
        return web.json_response(summary | {"type": "message", "usage": {"input_tokens": tokens, "output_tokens": 90}})

    query = {"words": 0, "pace": 0, "together": 1, **request.query}
    first, *rest = (
        b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))
        for event in events(query["turn"], tokens, int(query["words"]))
    )
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    with suppress(ConnectionError):  # a listener may leave early
        await response.write(first)
        await barrier(int(query["together"])).wait()
        for event in rest:
            await asyncio.sleep(float(query["pace"]))
            await response.write(event)
    return response


async def ready(request):
    return web.Response()


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/v1/messages", messages), web.get("/readyz", ready)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=2048, loop=uvloop.new_event_loop())
