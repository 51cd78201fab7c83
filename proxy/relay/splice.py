"""Upstream's rounds as one message for the client, without the proxy's own calls."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

import httpx
import msgspec

from proxy.messages.blocks import text_block
from proxy.messages.codec import Json, decode, encode
from proxy.messages.errors import ApiError
from proxy.messages.events import Assembler, Event, Splitter
from proxy.relay.upstream import FRAMING, Headers, end_to_end
from proxy.relay.wire import Client

NOT_A_MESSAGE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, LookupError, TypeError, AttributeError)
PROMPT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


@dataclass(frozen=True)
class Refusal:
    """Upstream's error, as it came. Inside a stream its status is 200, and its body an event."""

    status: int
    headers: Headers
    body: bytes
    midway: bool = False  # the client has been sent part of this round


def is_own(block: Json, names: Collection[str]) -> bool:
    return block["type"] == "tool_use" and block.get("name") in names


class Splice:
    def __init__(self, client: Client, our_headers: Callable[[], Headers]) -> None:
        self.client, self._our_headers = client, our_headers
        self.content: list[Json] = []  # what the client gets
        self._headers: Headers = []
        self._streaming = False
        self._rounds = 0
        self._last: Json = {}
        self._altered = False
        self._ending = b""  # the last round's own end: its whole body, or its final events

    async def take(
        self, response: httpx.Response, own: Collection[str], accepted: Callable[[], Awaitable[None]]
    ) -> Json | Refusal:
        """Read a round. Streamed, its blocks reach the client as they come; only its end is held back."""
        self._headers = end_to_end(response.headers.raw, {*FRAMING, b"date", b"server"})
        if response.status_code != 200:
            return Refusal(response.status_code, self._headers, await response.aread())
        await accepted()
        kind = response.headers.get("content-type", "")
        try:
            reply = await (self._stream(response, own) if "event-stream" in kind else self._whole(response))
            if isinstance(reply, Refusal):
                return reply
            visible = [block for block in reply["content"] if not is_own(block, own)]
        except NOT_A_MESSAGE:
            raise ApiError(502, f"upstream answered 200, but not with a message (content-type {kind!r:.60})") from None
        self._rounds += 1
        self._altered = self._rounds > 1 or (len(visible) < len(reply["content"]) and not self._streaming)
        self._last = reply
        self.content += visible
        return reply

    async def close_with(self, note: str) -> None:
        """End the turn with words of our own."""
        if self._streaming:
            at = {"index": len(self.content)}
            await self._send(
                Event.of({"type": "content_block_start", **at, "content_block": text_block("")}).raw
                + Event.of({"type": "content_block_delta", **at, "delta": {"type": "text_delta", "text": note}}).raw
                + Event.of({"type": "content_block_stop", **at}).raw
            )
        self.content.append(text_block(note))
        self._last, self._altered = self._last | {"stop_reason": "end_turn"}, True

    async def finish(self) -> None:
        ending = self._ending
        if self._altered and self._streaming:
            # The client's count started from the first round's, and a field that is left out would keep that value.
            usage = dict.fromkeys(PROMPT_FIELDS, 0) | self._last["usage"]
            stop = {key: self._last[key] for key in self._last if key.startswith("stop_") or key == "container"}
            delta = Splitter().feed(ending)[0].data | {"type": "message_delta", "delta": stop, "usage": usage}
            ending = Event.of(delta).raw + Event.of({"type": "message_stop"}).raw
        elif self._altered:
            ending = encode(self._last | {"content": self.content})
        await self._end(200, self._headers, ending)

    async def refuse(self, refusal: Refusal) -> None:
        """Once a stream has begun, an error can only be an event."""
        body = refusal.body
        if self.client.started and refusal.status != 200:
            event = Event.parse(b"data:" + body.replace(b"\n", b" ").replace(b"\r", b" "))
            error = event.data if "error" in event.data else ApiError(502, f"upstream answered {refusal.status}").body()
            body = Event.of(error | {"type": "error"}).raw
        await self._end(refusal.status, refusal.headers, body)

    async def fail(self, error: ApiError) -> None:
        await self.refuse(Refusal(error.status, [(b"content-type", b"application/json")], encode(error.body())))

    async def _whole(self, response: httpx.Response) -> Json:
        self._ending = await response.aread()
        reply: Json = decode(self._ending)
        return reply

    async def _stream(self, response: httpx.Response, own: Collection[str]) -> Json | Refusal:
        self._streaming, self._ending = True, b""
        splitter, assembler, blocks = Splitter(), Assembler(), _Renumbering(len(self.content), own)
        begun = ended = False
        try:
            async for chunk in response.aiter_bytes():
                passing: list[bytes] = []
                for event in [] if ended else splitter.feed(chunk):
                    if event.kind == "error":
                        await self._send(b"".join(passing))
                        return Refusal(200, self._headers, event.raw, midway=begun)
                    assembler.feed(event)
                    if event.kind in ("message_delta", "message_stop"):
                        self._ending += event.raw
                        ended = event.kind == "message_stop"
                    elif event.kind != "message_start" or not self._rounds:
                        passing.append(blocks.pass_on(event))
                    begun = begun or event.kind == "message_start"
                await self._send(b"".join(passing))
        except httpx.HTTPError:
            if not ended:
                raise
        if not ended:
            raise ApiError(502, "upstream's stream ended before its message did")
        return assembler.message

    async def _send(self, chunk: bytes) -> None:
        if chunk:
            if not self.client.started:
                await self.client.start(200, self._headers + self._our_headers())
            await self.client.write(chunk)

    async def _end(self, status: int, headers: Headers, body: bytes) -> None:
        if not self.client.started:
            await self.client.start(status, [*headers, *self._our_headers(), (b"content-length", b"%d" % len(body))])
        await self.client.write(body, last=True)


class _Renumbering:
    """SDKs look blocks up by index, so the client's indexes have no gap and never start again."""

    def __init__(self, first: int, own: Collection[str]) -> None:
        self._next, self._own = first, own
        self._indexes: dict[int, int | None] = {}

    def pass_on(self, event: Event) -> bytes:
        if not event.kind.startswith("content_block_"):
            return event.raw
        theirs = event.data["index"]
        if event.kind == "content_block_start":
            hidden = is_own(event.data["content_block"], self._own)
            self._indexes[theirs] = None if hidden else self._next
            self._next += not hidden
        if (ours := self._indexes[theirs]) is None:
            return b""
        self._next -= bool(event.data.get("incomplete"))
        return event.raw if ours == theirs else Event.of(event.data | {"index": ours}).raw
