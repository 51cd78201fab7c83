"""Upstream's rounds as one message for the client, without the proxy's own calls."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import httpx

from proxy.messages.blocks import is_own, live_calls, text_block
from proxy.messages.citations import Mend, mended
from proxy.messages.codec import Json, encode
from proxy.messages.errors import NOT_A_MESSAGE, ApiError, ErrorReply
from proxy.messages.events import SERVER_SENT, Assembler, Event, Framing
from proxy.messages.replies import joined, read_reply
from proxy.messages.surrogates import encode_with_halves
from proxy.relay.routes import Route
from proxy.relay.upstream import Headers, from_upstream
from proxy.relay.wire import Client

DRAIN_SECONDS = 0.5
PROMPT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
OPENING_KEYS = ("id", "type", "role", "model", "content", "usage")  # of a message; `delta` never holds them
BESIDE_DELTA = ("context_management", "input_transformations")  # SDKs read these at the top of `message_delta`


class Splice:
    def __init__(self, client: Client, route: Route) -> None:
        self.client, self._route = client, route
        self.our_headers: dict[str, str] = {}  # sent when the reply starts, but for those that are empty
        self.met_fault = False  # of the proxy's own code
        self.content: list[Json] = []  # what the client gets
        self.midway = False  # the client has been sent part of a round that did not end
        self.has_final_round = False  # so `finish` would give the client a whole reply
        self._headers: Headers = []
        self._streaming = False
        self._framing = SERVER_SENT
        self._rounds = 0
        self._message: Json = {}  # the rounds so far as one, but for the content
        self._opening: Json = {}  # the message as the client's stream began it
        self._beside_delta = set(BESIDE_DELTA)
        self._altered = False
        self._ending = b""  # the last round's own end: its whole body, or its final events
        self._after_delta = b""  # those events, but for `message_delta`

    async def take(self, response: httpx.Response, own: Collection[str], mend: Mend) -> Json | ErrorReply:
        """Read a round, and return it as upstream made it. `mend` gives each citation as the client needs it.

        Streamed, its blocks reach the client as they come; only its end is held back.
        """
        self._headers = from_upstream(response)
        framing = self._route.framing(response.headers.get("content-type", ""))
        if response.status_code != 200 or (self.client.started and not framing):
            return ErrorReply(response.status_code, self._headers, await response.aread())
        reply = await (self._stream(response, framing, own, mend) if framing else self._whole(response))
        if isinstance(reply, ErrorReply):
            return reply
        self.has_final_round = not own  # known at once, in case what follows fails
        visible = [mended(block, mend) for block in reply["content"] if not is_own(block, own)]
        self._message, self._rounds, self.midway = joined(self._message, reply), self._rounds + 1, False
        self._altered = self._rounds > 1 or (visible != reply["content"] and not self._streaming)
        self.content += visible
        self.has_final_round = len(visible) == len(reply["content"]) or bool(live_calls(visible))
        return reply

    async def close_with(self, note: str) -> None:
        """End the turn with words of our own."""
        if self._streaming:
            delta = {"type": "text_delta", "text": note}
            await self._send(_block_events(self._framing, len(self.content), text_block(""), delta))
        self.content.append(text_block(note))
        self._message, self._altered = self._message | {"stop_reason": "end_turn"}, True
        self.has_final_round = True

    async def finish(self) -> None:
        ending = self._ending
        if self._altered and self._streaming:
            ending = self._framing.event(self._message_delta()) + self._after_delta
        elif self._altered:
            ending = encode(self._message | {"content": self.content})
        await self.end(200, self._headers, ending)

    async def refuse(self, refusal: ErrorReply) -> None:
        """Once a stream has begun, an error can only be an event."""
        body = self._framing.error(refusal) if self.client.started and not refusal.is_event else refusal.sent
        await self.end(refusal.status, refusal.headers, body)

    def _message_delta(self) -> Json:
        """All that the rounds have said of the message since the client's stream began."""
        news = {
            key: value
            for key, value in self._message.items()
            if key.startswith("stop_") or (key not in OPENING_KEYS and value != self._opening.get(key))
        }
        beside = {key: news.pop(key) for key in sorted(self._beside_delta & news.keys())}
        # The client's count started from the first round's, and a field that is left out would keep that value.
        usage = dict.fromkeys(PROMPT_FIELDS, 0) | (self._message.get("usage") or {})
        return {"type": "message_delta", "delta": news, "usage": usage} | beside

    async def _whole(self, response: httpx.Response) -> Json | ErrorReply:
        self._ending = await response.aread()
        with _reading(response):
            reply = read_reply(self._ending)
            if "error" in reply and "content" not in reply:  # some gateways send their errors with a 200
                return ErrorReply(200, self._headers, self._ending)
            if not all(block["type"] for block in reply["content"]):
                raise LookupError("a block has no type")
        return reply

    async def _stream(
        self, response: httpx.Response, framing: Framing, own: Collection[str], mend: Mend
    ) -> Json | ErrorReply:
        self._streaming, self._framing, self._ending, self._after_delta = True, framing, b"", b""
        splitter, assembler = framing.splitter(), Assembler()
        blocks = _Renumbering(framing, len(self.content), own, mend, continues=self._rounds > 0)
        async for chunk in (chunks := response.aiter_bytes()):
            passing: list[bytes] = []
            with _reading(response):
                events = splitter.feed(chunk)
            for event in events:
                if event.kind == "error" and not assembler.whole:
                    await self._send(b"".join(passing))
                    return ErrorReply(200, self._headers, encode_with_halves(event.data), is_event=True, wire=event.raw)
                with _reading(response):
                    assembler.feed(event)
                if assembler.whole or event.kind == "message_delta":
                    self._ending += event.raw
                    self._after_delta += b"" if event.kind == "message_delta" else event.raw
                else:
                    passing.append(blocks.pass_on(event))
                if event.kind == "message_start":
                    self.midway, self._opening = True, self._opening or event.data["message"]
            await self._send(b"".join(passing))
            if assembler.whole:
                rest = splitter.pending
                with suppress(Exception):  # the message is whole, so nothing that follows may fail it
                    async with asyncio.timeout(DRAIN_SECONDS):  # read to its end, a connection can be used again
                        rest += b"".join([chunk async for chunk in chunks])
                self._ending, self._after_delta = self._ending + rest, self._after_delta + rest
                self._beside_delta |= assembler.beside_delta
                return assembler.message
        raise ApiError(502, "upstream's stream ended before its message did")

    async def _send(self, chunk: bytes) -> None:
        if chunk:
            if not self.client.started:
                await self.start(200, self._headers)
            await self.client.write(chunk)

    async def start(self, status: int, headers: Headers) -> None:
        ours = self.our_headers | ({"x-compact-fallback": "fault"} if self.met_fault else {})
        added = [(name.encode(), value.encode()) for name, value in ours.items() if value]
        await self.client.start(status, headers + added)

    async def end(self, status: int, headers: Headers, body: bytes) -> None:
        if not self.client.started:
            await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.client.write(body, last=True)


@contextmanager
def _reading(response: httpx.Response) -> Iterator[None]:
    """Goes only around the reading of upstream's bytes, so that a fault of ours is not blamed on upstream."""
    try:
        yield
    except NOT_A_MESSAGE:
        kind = response.headers.get("content-type", "")
        raise ApiError(502, f"upstream answered 200, but not with a message (content-type {kind!r:.60})") from None


def _block_events(framing: Framing, index: int, block: Json, *deltas: Json) -> bytes:
    events: list[Json] = [
        {"type": "content_block_start", "content_block": block},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas),
        {"type": "content_block_stop"},
    ]
    return b"".join(framing.event(event | {"index": index}) for event in events)


class _Renumbering:
    """SDKs look blocks up by index, so the client's indexes have no gap and never start again."""

    def __init__(self, framing: Framing, first: int, own: Collection[str], mend: Mend, *, continues: bool) -> None:
        self._framing = framing
        self._next, self._own, self._mend, self._continues = first, own, mend, continues
        self._indexes: dict[int, int | None] = {}

    def pass_on(self, event: Event) -> bytes:
        if event.kind == "message_start":
            # It can bring whole blocks, such as the calls that a server's code makes.
            first, message = self._next, event.data["message"]
            blocks = [mended(block, self._mend) for block in message.get("content") or []]
            self._next += len(blocks)
            if self._continues:
                return b"".join(_block_events(self._framing, *each) for each in enumerate(blocks, first))
            return self._with(event, message=message | {"content": blocks}) if blocks else event.raw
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
        if event.kind == "content_block_start":
            return self._with(event, index=ours, content_block=mended(event.data["content_block"], self._mend))
        if isinstance(citation := (event.data.get("delta") or {}).get("citation"), dict):
            citation = self._mend(citation)
            return (
                b""
                if citation is None
                else self._with(event, index=ours, delta=event.data["delta"] | {"citation": citation})
            )
        return event.raw if ours == theirs else self._with(event, index=ours)

    def _with(self, event: Event, **fields: object) -> bytes:
        """Its own bytes, if it has these values already."""
        data = event.data | fields
        return event.raw if data == event.data else self._framing.event(data)
