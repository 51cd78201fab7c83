"""Requests that are none of our business: passed on and streamed back, unread."""

from collections.abc import AsyncIterable

from proxy.relay.services import Services
from proxy.relay.upstream import Headers, end_to_end
from proxy.relay.wire import Client


async def pass_on(
    services: Services, method: str, target: str, headers: Headers, body: bytes | AsyncIterable[bytes], client: Client
) -> None:
    async with services.upstream.call(method, target, end_to_end(headers), body) as response:
        await client.start(response.status_code, end_to_end(response.headers.raw, (b"date", b"server")))
        async for chunk in response.aiter_raw():
            await client.write(chunk)
    await client.write(b"", last=True)
