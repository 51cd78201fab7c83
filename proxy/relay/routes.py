"""How a Messages request travels: to Anthropic's API, to Vertex AI or to Bedrock.

A route knows the path, where the model is named, how a stream is framed and what an error looks like. Nothing else in
the proxy knows which one a request has taken.
"""

import re
from dataclasses import replace
from typing import Literal
from urllib.parse import quote, unquote

import msgspec

from proxy.messages import errors
from proxy.messages.codec import Json, decode, encode
from proxy.messages.errors import ApiError, ErrorReply, Overflow
from proxy.messages.events import SERVER_SENT, Framing
from proxy.messages.frames import FRAMES
from proxy.messages.request import Request

Kind = Literal["message", "count"] | None  # None for all that is passed on unread

# They match the path as it came, since a model's ARN holds an escaped `/`.
VERTEX_PATH = re.compile(
    r"(?P<models>(?:/v1\w*)?/projects/[^/]+/locations/[^/]+/publishers/anthropic/models)"
    r"/(?P<model>[^/]+)(?::|%3[Aa])(?:rawPredict|streamRawPredict)"
)
BEDROCK_PATH = re.compile(r"(?P<models>/model)/(?P<model>.+)/(?P<action>[^/]+)")
ANTHROPIC_KINDS: dict[str, Kind] = {"/v1/messages": "message", "/v1/messages/count_tokens": "count"}
BEDROCK_KINDS: dict[str, Kind] = {
    "invoke": "message",
    "invoke-with-response-stream": "message",
    "count-tokens": "count",
}
AWS_ERROR_TYPES = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}
# The fields in which a cloud takes what Anthropic's API takes in headers. The proxy's own calls need them too.
HEADER_FIELDS = ("anthropic_version", "anthropic_beta", "user_profile_id")

_fields_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Route:
    """Anthropic's own, which the clouds' routes change. One is made for each request."""

    request_id_header = "request-id"
    is_cloud = False
    regional = False  # it is bound to one region or area, which costs more than a global endpoint

    def __init__(self, path: str, query: str = "", kind: Kind = None) -> None:
        self.target, self.kind, self._query = path + query, kind, query
        self.header_fields: Json = {}  # those of the request, once it is read

    def read(self, tenant: str, body: bytes) -> Request | None:
        """None if the body turns out to be no Messages request."""
        return Request(tenant, body)

    def wrap(self, body: bytes) -> bytes:
        """What goes to `target` for an edited body of the request that was read."""
        return body

    def own_call(self, body: bytes) -> tuple[str, bytes]:
        """The target and body for a call that the proxy has made up. It is not streamed, and may name a model."""
        return self.target, body

    def framing(self, content_type: str) -> Framing | None:
        """That of a reply, or None if it is no stream."""
        return SERVER_SENT if "event-stream" in content_type else None

    def refusal(self, error: ApiError) -> ErrorReply:
        """An error of ours, in the shape that this route's clients read."""
        return ErrorReply.of(error)

    def with_cause(self, error: ErrorReply, sent_bytes: int) -> ErrorReply:
        """Upstream's error, with what the route knows of its cause."""
        return error


class _Cloud(Route):
    """The path names the model, and the body must not."""

    is_cloud = True
    body_limit: int
    whole_reply: str  # how the path for a reply that is not streamed ends

    def __init__(self, match: re.Match[str], query: str, kind: Kind) -> None:
        super().__init__(match[0], query, kind)
        self._models, self._model = match["models"], match["model"]

    def read(self, tenant: str, body: bytes) -> Request | None:
        request = Request(tenant, body, unquote(self._model))
        self.header_fields = decode(
            encode({key: request.fields[key] for key in HEADER_FIELDS if key in request.fields})
        )
        return request

    def own_call(self, body: bytes) -> tuple[str, bytes]:
        fields, model = _fields_of(body), self._model
        if "model" in fields and (named := decode(fields.pop("model"))) != unquote(model):
            model = quote(named, safe=":@")
        return f"{self._models}/{model}{self.whole_reply}{self._query}", encode(self.header_fields | fields)

    def with_cause(self, error: ErrorReply, sent_bytes: int) -> ErrorReply:
        """The clouds have no known words for a body that is too large, and may call it a prompt that is too long."""
        unexplained = errors.overflow(error.status, error.body) in (None, Overflow())
        if sent_bytes <= self.body_limit or error.status not in (400, 413) or not unexplained:
            return error
        too_large = ApiError(413, f"upstream refused a body of over {self.body_limit // 1_000_000} MB")
        return replace(error, body=encode(too_large.body()), wire=error.body)


class _Vertex(_Cloud):
    """Its clients read errors in Anthropic's shape, which is that of the model's own."""

    body_limit = 30_000_000
    whole_reply = ":rawPredict"

    def __init__(self, match: re.Match[str], query: str) -> None:
        super().__init__(match, query, "count" if match["model"] == "count-tokens" else "message")
        self.regional = "/locations/global/" not in match["models"]

    def read(self, tenant: str, body: bytes) -> Request | None:
        """A count names its model in the body."""
        return Request(tenant, body) if self.kind == "count" else super().read(tenant, body)


class _Bedrock(_Cloud):
    request_id_header = "x-amzn-requestid"
    body_limit = 20_000_000
    whole_reply = "/invoke"

    def __init__(self, match: re.Match[str], query: str) -> None:
        super().__init__(match, query, BEDROCK_KINDS.get(match["action"]))
        self._streams = match["action"] == "invoke-with-response-stream"
        self.regional = "global." not in match["model"]

    def read(self, tenant: str, body: bytes) -> Request | None:
        return None if _for_another_model(body) else super().read(tenant, body)

    def framing(self, content_type: str) -> Framing | None:
        """AWS's clients expect frames by the path that they asked at, so a gateway can get away with any type."""
        return super().framing(content_type) or (FRAMES if self._streams and "json" not in content_type else None)

    def refusal(self, error: ApiError) -> ErrorReply:
        return _aws_refusal(error)


class _BedrockProfiles(Route):
    """Bedrock's list of inference profiles, which is passed on."""

    is_cloud = True

    def refusal(self, error: ApiError) -> ErrorReply:
        return _aws_refusal(error)


def _aws_refusal(error: ApiError) -> ErrorReply:
    """AWS's clients read the type in a header, and the message at the top. Anthropic's also read `error`."""
    body, usual = error.body(), "ValidationException" if error.status < 500 else "InternalServerException"
    kind = AWS_ERROR_TYPES.get(error.status, usual)
    headers = [(b"content-type", b"application/json"), (b"x-amzn-errortype", kind.encode())]
    return ErrorReply(error.status, headers, encode({"message": body["error"]["message"]} | body))


class _Invocation(msgspec.Struct):
    body: msgspec.Raw


class _CountInput(msgspec.Struct, rename="camel"):
    invoke_model: _Invocation


class _Count(msgspec.Struct):
    input: _CountInput


class _BedrockCount(_Bedrock):
    """The request to count is in base64, inside another."""

    def read(self, tenant: str, body: bytes) -> Request | None:
        try:
            self._outer, self._encoded = body, msgspec.json.decode(body, type=_Count).input.invoke_model.body
            inner = msgspec.json.decode(self._encoded, type=bytes)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None  # a count for Converse, or a mistake that Bedrock will name
        if request := super().read(tenant, inner):
            request.options.max_tokens = None  # Bedrock demands one, so clients make it up
        return request

    def wrap(self, body: bytes) -> bytes:
        return self._outer.replace(self._encoded, encode(body))  # JSON takes bytes in base64


class _ClaudeFields(msgspec.Struct):
    anthropic_version: msgspec.Raw = msgspec.Raw()
    messages: msgspec.Raw = msgspec.Raw()


def _for_another_model(body: bytes) -> bool:
    """All of Bedrock's models are invoked at the same paths, and an ARN need not say whose it is."""
    try:
        found = msgspec.json.decode(body, type=_ClaudeFields)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return True  # some take images or text as they are
    return not (found.anthropic_version and found.messages)


def route_of(target: str) -> Route:
    """`target` is the path and the query, as they came."""
    path, mark, query = target.partition("?")
    if match := VERTEX_PATH.fullmatch(path):
        return _Vertex(match, mark + query)
    if match := BEDROCK_PATH.fullmatch(path):
        return (_BedrockCount if match["action"] == "count-tokens" else _Bedrock)(match, mark + query)
    if path.startswith("/inference-profiles"):
        return _BedrockProfiles(path, mark + query)
    if f"/v1{path}" in ANTHROPIC_KINDS:  # some clients take /v1 to be part of the base URL
        path = f"/v1{path}"
    return Route(path, mark + query, ANTHROPIC_KINDS.get(unquote(path)))
