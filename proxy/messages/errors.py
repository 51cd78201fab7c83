"""Errors in the API's shape: making the proxy's own, and reading upstream's."""

import re
from dataclasses import dataclass
from typing import Literal

import msgspec

from proxy.messages.codec import Json, encode

Cause = Literal["bytes", "values", "document_text", "media", "wide_images"]  # these names are stored

TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    504: "timeout_error",
}

CREDENTIAL_REFUSED = (401, 403)
TRANSIENT = (408, 429, 500, 502, 503, 504, 529)
# The exceptions from reading a reply that is not a message.
NOT_A_MESSAGE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, LookupError, TypeError, AttributeError)

MESSAGE = re.compile(r'"[Mm]essage"\s*:\s*("(?:[^"\\]++|\\.)*+")')
REASON_CHARS = 500
TOO_LONG = re.compile(
    r"prompt[ _](is )?too[ _]long|too many tokens|input is too long"
    r"|exceeds? (the available )?context (size|limit)|context ?window ?exceed|maximum context length"
    r"|exceeded model token limit|prompt exceeds max length|more than max tokens allowed",
    re.IGNORECASE,
)
# Bedrock throttles with "Too many tokens, please wait", which gateways pass on under any status.
THROTTLED = re.compile(r"rate_limit_error|too many tokens[\w ]{0,20}, please wait", re.IGNORECASE)
NAMED_LIMITS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<size>\d+) tokens > (?P<window>\d+)",
        r"(?P<size>\d+) \+ (?P<output>\d+) > (?P<window>\d+)",
        r"\((?P<size>\d+) tokens\) exceeds the available context size \((?P<window>\d+)",
        # These providers include the output in the size that they report, so only the window is read.
        r"maximum context length is (?P<window>\d+)",
        r"token limit: (?P<window>\d+)",
    )
]
CAUSES: dict[Cause, re.Pattern[str]] = {
    "values": re.compile(r"request_json_values_limit_exceeded"),
    "document_text": re.compile(r"document_text_limit_exceeded"),
    "media": re.compile(r"too much media|maximum of \d+ PDF pages", re.IGNORECASE),
    "wide_images": re.compile(r"many-image requests|image_dimensions_too_large"),
}
TOO_MANY_BYTES = re.compile(r"request_too_large|request_body_too_large")
MEDIA = re.compile(r"(\d+) document pages \+ (\d+) images > (\d+)")
SIDE = re.compile(r'(?:max_side_length_pixels\\?": ?|allowed size[^:]{0,40}: )(\d+)')
LONE_IMAGE_SIDE = 8_000  # pixels; this limit holds even for one image, so removing older images does not help


class ApiError(Exception):
    """An error that the proxy itself answers with."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code = status, message, code

    def body(self) -> Json:
        kind = TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "api_error")
        details = {"details": {"error_code": self.code}} if self.code else {}
        return {"type": "error", "error": {"type": kind, "message": f"compact-proxy: {self.message}", **details}}


@dataclass(frozen=True)
class ErrorReply:
    """An error in place of a reply: upstream's as it came, or the proxy's if upstream gave none.

    For an error inside a stream, the status is 200 and the body is the event's JSON.
    """

    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    is_event: bool = False
    wire: bytes | None = None  # upstream's bytes, if `body` is their translation into the API's shape

    @classmethod
    def of(cls, error: ApiError) -> "ErrorReply":
        return cls(error.status, [(b"content-type", b"application/json")], encode(error.body()))

    @property
    def sent(self) -> bytes:
        """The body to send to the client."""
        return self.body if self.wire is None else self.wire

    @property
    def reason(self) -> str:
        """The error's message, wherever in the JSON it is, or else the start of the body."""
        text = self.body.decode(errors="replace")
        if not (found := MESSAGE.search(text)):
            return " ".join(text[:REASON_CHARS].split())
        try:
            return msgspec.json.decode(found[1], type=str)[:REASON_CHARS]
        except msgspec.DecodeError:
            return found[1][:REASON_CHARS]

    @property
    def transient(self) -> bool:
        return self.status in TRANSIENT or (self.is_event and b"overloaded_error" in self.body)


@dataclass(frozen=True)
class Overflow:
    """Upstream's refusal of a request as too large, with any numbers that it named."""

    size: int | None = None
    window: int | None = None
    output: int | None = None  # the request's max_tokens, where all of it counts against the window
    cause: Cause | None = None  # what there is too much of, if not tokens
    amount: int | None = None  # how much of that the request had
    limit: int | None = None  # how much is allowed; for wide images, in pixels


def overflow(status: int, body: bytes) -> Overflow | None:
    """Read an error as an overflow, or None if it is another error. `status` is 200 for an error inside a stream."""
    text = body.decode(errors="replace").replace("\\u003e", ">")  # gateways written in Go escape it
    if status not in (200, 400, 413) or THROTTLED.search(text):
        return None
    if cause := next((cause for cause, pattern in CAUSES.items() if pattern.search(text)), None):
        return _over_cap(cause, text)
    if status != 413 and not (TOO_LONG.search(text) or TOO_MANY_BYTES.search(text)):
        return None
    for pattern in NAMED_LIMITS:
        if match := pattern.search(text):
            named = {name: int(number) for name, number in match.groupdict().items()}
            return Overflow(named.get("size"), named["window"], named.get("output"))
    return Overflow() if TOO_LONG.search(text) else Overflow(cause="bytes")  # Vertex gives a 413 for tokens


def _over_cap(cause: Cause, text: str) -> Overflow | None:
    if cause == "media" and (match := MEDIA.search(text)):
        pages, images, limit = map(int, match.groups())
        return Overflow(cause=cause, amount=pages + images, limit=limit)
    if cause == "wide_images" and (match := SIDE.search(text)):
        return Overflow(cause=cause, limit=int(match[1])) if int(match[1]) < LONE_IMAGE_SIDE else None
    return Overflow(cause=cause)


def stale_thinking(body: bytes) -> bool:
    return b"The block is bound to a different conversation" in body
