"""The simulator over HTTP, and what stands in for its model: any function from a request to a reply."""

import asyncio
import inspect
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from secrets import token_hex
from urllib.parse import unquote

import msgspec
from propcache import cached_property
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from proxy.simulator.api import Api
from proxy.simulator.cache import Usage
from proxy.simulator.forms import Anthropic, form_of
from proxy.simulator.shapes import Json, Refusal, as_blocks, call, text, thinking

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


@dataclass
class Received:
    """A request as it arrived and, once it is answered, how that went."""

    method: str
    path: str  # with its escapes
    query: str
    headers: Mapping[str, str]
    raw: bytes
    request_id: str
    status: int | None = None
    error: str | None = None
    reply: Json | None = None
    usage: Usage | None = None

    @cached_property
    def form(self) -> Anthropic:
        return form_of(self.path)

    @cached_property
    def body(self) -> Json:
        return msgspec.json.decode(self.raw, type=Json)

    @property
    def messages(self) -> list[Json]:
        return list(self.body["messages"])

    @property
    def is_summary(self) -> bool:
        return self.headers.get("x-compact-purpose") == "summary"

    @property
    def is_ping(self) -> bool:
        return self.headers.get("x-compact-purpose") == "keep-warm" and self.body.get("max_tokens") == 0


@dataclass(frozen=True)
class Reply:
    """A reply that needs more than content: a stop reason, or further keys of the message and its usage."""

    content: str | Sequence[str | Json]
    stop_reason: str | None = None
    fields: Json = field(default_factory=dict)  # Such as `container` or `safeguard_results`.
    usage: Json = field(default_factory=dict)  # Such as `iterations`. It is reported, but does not change the bill.


Said = str | Json | Sequence[str | Json] | Reply
Model = Callable[[Received], Said | Awaitable[Said]]

SUMMARY_SECTIONS = (
    "Request and intent",
    "Key concepts",
    "Files and code",
    "Errors and fixes",
    "Problem solving",
    "User messages",
    "Pending tasks",
    "Current work",
    "Next step",
)


def acknowledge(request: Received) -> Said:
    return "Done."


def summarise(request: Received) -> Said:
    return "\n".join(f"{number}. {title}: (simulated summary)" for number, title in enumerate(SUMMARY_SECTIONS, 1))


def tool_loop(calls: int = 40) -> Model:
    """A model that calls the request's first tool so many times in a row, and then answers."""

    def model(request: Received) -> Said:
        tools = request.body.get("tools")
        thinks = (request.body.get("thinking") or {}).get("type") in ("enabled", "adaptive")
        opening = [thinking()] if thinks else []
        step = _last_step(request.messages) + 1
        if not tools or step > calls:
            return [*opening, text("Done.")]
        name = tools[0].get("name", "tool")
        # The id carries the count, because a compacted history no longer shows every call.
        id = f"toolu_{request.request_id}_{step}"
        return [*opening, text(f"Step {step} of {calls}."), call(name, _arguments(tools[0], step), id=id)]

    return model


def _last_step(messages: list[Json]) -> int:
    match next((message["content"] for message in reversed(messages) if message["role"] == "user"), None):
        case [{"tool_use_id": str(id)}, *_] if (step := id.rpartition("_")[2]).isdecimal():
            return int(step)
        case _:
            return 0


def _arguments(tool: Json, step: int) -> Json:
    schema = tool.get("input_schema", {})
    placeholders = {"integer": step, "number": step, "boolean": False, "array": [], "object": {}}
    return {
        name: placeholders.get(str(schema.get("properties", {}).get(name, {}).get("type")), f"step-{step}")
        for name in schema.get("required", [])
    }


class Simulator:
    """An ASGI app, which needs no socket and no lifespan. It answers at Anthropic's, Vertex's and Bedrock's paths.

    `pace` is the seconds between a stream's events, and `record` keeps every request in `requests`. `rule` is one more
    rule of the API's, tried first on every request for a message. Its `api` has the other settings.
    """

    def __init__(
        self,
        model: Model = acknowledge,
        *,
        summariser: Model = summarise,
        window: int = 1_000_000,
        clock: Callable[[], float] = time.monotonic,
        record: bool = True,
    ) -> None:
        self.api = Api(window=window, clock=clock)
        self.rule: Callable[[Received], Refusal | None] | None = None
        self.model = model
        self.summariser = summariser
        self.refused_keys: set[str] = set()
        self.pace = 0.0
        self.record = record
        self.requests: list[Received] = []
        self._script: deque[Said | Refusal | Model] = deque()
        self._app = Starlette(routes=[Route("/{path:path}", self._handle, methods=METHODS)])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def script(self, *replies: Said | Refusal | Model) -> None:
        """Queues replies ahead of the model. Summaries, `max_tokens: 0` and requests that break a rule use none up."""
        self._script.extend(replies)

    @property
    def turns(self) -> list[Received]:
        """The requests for a message, even refused ones, other than summaries and pings."""
        return [
            request
            for request in self.requests
            if request.form.asks == "message" and not request.is_summary and not request.is_ping
        ]

    @property
    def summaries(self) -> list[Received]:
        return [request for request in self.requests if request.is_summary]

    @property
    def pings(self) -> list[Received]:
        """The proxy's requests that keep the cache warm."""
        return [request for request in self.requests if request.is_ping]

    @property
    def rejections(self) -> Counter[str]:
        return self.api.rejections

    @property
    def bill(self) -> Usage:
        return self.api.bill

    @property
    def cache_breaks(self) -> int:
        return self.api.cache_breaks

    async def _handle(self, http: Request) -> Response:
        path = http.scope["raw_path"].decode("latin-1")
        request = Received(http.method, path, http.url.query, http.headers, await http.body(), f"req_{token_hex(12)}")
        if self.record:
            self.requests.append(request)
        try:
            response = await self._route(request)
        except Refusal as refusal:
            request.error = refusal.message
            status, body, headers = request.form.error(refusal, request.request_id)
            response = _json(body, status)
            response.headers.update(headers)
        request.status = response.status_code
        response.headers.setdefault(request.form.request_id_header, request.request_id)
        return response

    async def _route(self, request: Received) -> Response:
        headers = request.headers
        if self.refused_keys & {headers.get("x-api-key"), headers.get("authorization", "").removeprefix("Bearer ")}:
            raise Refusal(401, "invalid x-api-key")
        match request.method, request.form.asks or request.path:
            case "POST", "message":
                return await self._message(request)
            case "POST", "count":
                return _json(request.form.counted(self.api.count(*self._read(request))))
            case "GET", "/v1/models":
                return _json(self._models())
            case "GET", path if path.startswith("/v1/models/"):
                return _json(self._described(unquote(path.removeprefix("/v1/models/"))))
            case _:
                raise Refusal(404, "Not found")

    def _read(self, request: Received) -> tuple[bytes, str]:
        """The request's body in Anthropic's form, and its betas."""
        with self.api.counting_rejections():
            raw = request.form.as_messages(request.raw)
        return raw, request.form.betas(request.headers.get("anthropic-beta", ""), raw)

    async def _message(self, request: Received) -> Response:
        if self.rule and (refusal := self.rule(request)):
            self.rejections[refusal.kind] += 1
            raise refusal
        accepted = self.api.accept(*self._read(request))
        reply = Reply([]) if accepted.only_warms else await self._reply(request)
        content = as_blocks(reply.content) if isinstance(reply.content, str) else as_blocks(*reply.content)
        answer = self.api.answer(accepted, content, reply.stop_reason, aside=request.is_summary)
        message = answer.message | reply.fields | {"usage": answer.message["usage"] | reply.usage}
        request.reply, request.usage = message, answer.usage
        if accepted.prompt.request.stream:
            return StreamingResponse(self._paced(request.form.stream(message)), media_type=request.form.stream_type)
        return _json(message)

    async def _reply(self, request: Received) -> Reply:
        source = self.summariser if request.is_summary else self._script.popleft() if self._script else self.model
        if isinstance(source, Refusal):
            raise source
        # In a thread, so that a model that waits holds up only its own request.
        said = await run_in_threadpool(source, request) if callable(source) else source
        if inspect.isawaitable(said):
            said = await said
        if isinstance(said, Reply):
            return said
        return Reply([said] if isinstance(said, dict) else said)

    async def _paced(self, events: list[bytes]) -> AsyncIterator[bytes]:
        for event in events:
            yield event
            await asyncio.sleep(self.pace)

    def _models(self) -> Json:
        model = self._described("simulated")
        return {"data": [model], "has_more": False, "first_id": model["id"], "last_id": model["id"]}

    def _described(self, model: str) -> Json:
        """The Models API's entry. The simulator answers to any model's name."""
        return {
            "type": "model",
            "id": model,
            "display_name": "Simulated",
            "created_at": "2026-01-01T00:00:00Z",
            "max_input_tokens": self.api.window,
        }


def _json(body: Json, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, media_type="application/json")
