"""The API's forms on the wire, streams included: Anthropic's own, Vertex's and Bedrock's. The path says which."""

import base64
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal
from urllib.parse import unquote

import msgspec

from proxy.simulator.shapes import Json, Refusal, invalid

VERTEX = re.compile(r"/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/([^/]+):(rawP|streamRawP)redict")
BEDROCK = re.compile(r"/model/([^/]+)/(invoke|invoke-with-response-stream|count-tokens)")
GOOGLE_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
AWS_ERRORS = {
    400: "ValidationException",
    413: "ValidationException",
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
    529: "ServiceUnavailableException",
}

Asks = Literal["message", "count"] | None

PIECES = 3  # Enough to catch a reader that keeps only the first or the last.
# What is known before the model writes. Any other key arrives in `message_delta`.
OPENING_KEYS = frozenset({"id", "type", "role", "model", "content", "usage", "input_transformations"})
OPENING_USAGE = frozenset({"input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation"})


@dataclass(frozen=True)
class Anthropic:
    asks: Asks
    model: str | None = None  # where the path names it
    streams: bool = False  # where the path says so

    request_id_header: ClassVar[str] = "request-id"
    stream_type: ClassVar[str] = "text/event-stream"

    def as_messages(self, raw: bytes) -> bytes:
        """The body as Anthropic's own API would get it. Raises `Refusal` if it is not in this form."""
        return raw

    def betas(self, header: str, raw: bytes) -> str:
        return header

    def counted(self, tokens: int) -> Json:
        return {"input_tokens": tokens}

    def stream(self, message: Json) -> list[bytes]:
        return list(stream(message))

    def error(self, refusal: Refusal, request_id: str) -> tuple[int, Json, dict[str, str]]:
        return refusal.status, refusal.body(request_id), refusal.headers


class Vertex(Anthropic):
    def as_messages(self, raw: bytes) -> bytes:
        if self.asks == "count":
            return msgspec.json.encode(_fields(raw))
        fields = _fields(raw, stray=("model",))
        if (bytes(fields.get("stream", b"")) == b"true") != self.streams:
            raise invalid("route", "stream: it must be true for streamRawPredict, and only there")
        return msgspec.json.encode(fields | {"model": self.model})

    def stream(self, message: Json) -> list[bytes]:
        return [*super().stream(message), b'event: vertex_event\ndata: {"type": "vertex_event"}\n\n']

    def error(self, refusal: Refusal, request_id: str) -> tuple[int, Json, dict[str, str]]:
        if refusal.kind == "too_long":
            return super().error(Refusal(413, "Prompt is too long"), request_id)
        if status := GOOGLE_STATUSES.get(refusal.status):
            error = {"code": refusal.status, "message": refusal.message, "status": status}
            return refusal.status, {"error": error}, refusal.headers
        return super().error(refusal, request_id)


class Bedrock(Anthropic):
    request_id_header = "x-amzn-requestid"
    stream_type = "application/vnd.amazon.eventstream"

    def as_messages(self, raw: bytes) -> bytes:
        fields = _fields(_unwrapped(raw) if self.asks == "count" else raw, stray=("model", "stream"))
        if "max_tokens" not in fields:  # even for a count
            raise invalid("shape", "max_tokens: Field required")
        return msgspec.json.encode(fields | {"model": self.model, "stream": self.streams})

    def betas(self, header: str, raw: bytes) -> str:
        return ",".join(msgspec.json.decode(_fields(raw).get("anthropic_beta", b"[]")))

    def counted(self, tokens: int) -> Json:
        return {"inputTokens": tokens}

    def stream(self, message: Json) -> list[bytes]:
        *most, stop = events(message)
        counts = {"inputTokenCount": message["usage"]["input_tokens"]}
        return [chunk(event) for event in (*most, stop | {"amazon-bedrock-invocationMetrics": counts})]

    def error(self, refusal: Refusal, request_id: str) -> tuple[int, Json, dict[str, str]]:
        message = "Input is too long for requested model." if refusal.kind == "too_long" else refusal.message
        kind = {"x-amzn-errortype": AWS_ERRORS.get(refusal.status, "InternalServerException")}
        status = {401: 403, 413: 400, 529: 503}.get(refusal.status, refusal.status)
        return status, {"message": message}, kind | refusal.headers


def form_of(path: str) -> Anthropic:
    """The form that a path speaks. `path` still has its escapes."""
    if match := VERTEX.fullmatch(path):
        if match[1] == "count-tokens":
            return Vertex("count")
        return Vertex("message", unquote(match[1]), match[2] == "streamRawP")
    if match := BEDROCK.fullmatch(path):
        asks: Asks = "count" if match[2] == "count-tokens" else "message"
        return Bedrock(asks, unquote(match[1]), match[2] == "invoke-with-response-stream")
    return Anthropic("message" if path == "/v1/messages" else "count" if path == "/v1/messages/count_tokens" else None)


def chunk(event: Json) -> bytes:
    payload = {"bytes": base64.b64encode(msgspec.json.encode(event)).decode(), "p": "abcdefgh"}
    return frame({":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}, payload)


def frame(headers: dict[str, str], payload: Json) -> bytes:
    body = msgspec.json.encode(payload)
    for name, value in headers.items():
        body = b"%c%b\x07%b%b%b" % (len(name), name.encode(), len(value).to_bytes(2), value.encode(), body)
    head_length = sum(len(name) + len(value) + 4 for name, value in headers.items())
    whole = (len(body) + 16).to_bytes(4) + head_length.to_bytes(4)
    whole += zlib.crc32(whole).to_bytes(4) + body
    return whole + zlib.crc32(whole).to_bytes(4)


def _fields(raw: bytes, stray: tuple[str, ...] = ()) -> dict[str, msgspec.Raw]:
    try:
        fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise invalid("shape", f"The request body is not valid: {error}") from error
    for name in fields.keys() & stray:
        raise invalid("route", f"{name}: Extra inputs are not permitted")
    if "anthropic_version" not in fields:
        raise invalid("route", "anthropic_version: Field required")
    return fields


def _unwrapped(raw: bytes) -> bytes:
    try:
        return base64.b64decode(msgspec.json.decode(raw)["input"]["invokeModel"]["body"], validate=True)
    except (msgspec.DecodeError, ValueError, KeyError, TypeError) as error:
        raise invalid("route", "input.invokeModel.body: it must be a request in base64") from error


def stream(message: Json) -> Iterator[bytes]:
    """A finished message, as the server-sent events that would have built it."""
    for event in events(message):
        yield b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))


def events(message: Json) -> Iterator[Json]:
    usage = message["usage"]
    opening = {key: value for key, value in message.items() if key in OPENING_KEYS}
    closing = {key: value for key, value in message.items() if key not in OPENING_KEYS}
    counted = {key: value for key, value in usage.items() if key in OPENING_USAGE} | {"output_tokens": 1}
    unwritten: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": counted}
    yield {"type": "message_start", "message": opening | unwritten}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty, deltas = _take_apart(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": None, "stop_sequence": None} | closing,
        "usage": {key: value for key, value in usage.items() if key != "cache_creation"},
    }
    yield {"type": "message_stop"}


def _take_apart(block: Json) -> tuple[Json, list[Json]]:
    """The fields that start out empty, and the deltas that fill them."""
    match block["type"]:
        case "text":
            cited = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or []]
            empty: Json = {"text": "", "citations": []} if cited else {"text": ""}
            return empty, cited + _pieces("text_delta", "text", block["text"])
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            thought = _pieces("thinking_delta", "thinking", block["thinking"])
            return {"thinking": "", "signature": ""}, [*thought, signature]
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            # The API opens with an empty piece, and sends no other for a call without arguments.
            arguments = msgspec.json.encode(block["input"]).decode() if block["input"] else ""
            opening = {"type": "input_json_delta", "partial_json": ""}
            return {"input": {}}, [opening, *_pieces("input_json_delta", "partial_json", arguments)]
        case "compaction" if not block.get("signature"):
            return {"content": None}, [{"type": "compaction_delta", "content": block.get("content")}]
        case _:
            return {}, []


def _pieces(kind: str, key: str, whole: str) -> list[Json]:
    size = len(whole) // PIECES + 1
    return [{"type": kind, key: whole[start : start + size]} for start in range(0, len(whole), size)]
