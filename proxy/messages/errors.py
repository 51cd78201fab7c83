"""Errors in the API's shape: making ours, and reading upstream's."""

import re
from dataclasses import dataclass

import msgspec

from proxy.messages.codec import Json, encode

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
# What reading a reply raises when it is not a message.
NOT_A_MESSAGE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, LookupError, TypeError, AttributeError)

TOO_LONG = re.compile(
    r"prompt[ _](is )?too[ _]long|too many tokens|input is too long|request_too_large"
    r"|exceeds? (the available )?context (size|limit)|context ?window ?exceed|maximum context length"
    r"|exceeded model token limit|prompt exceeds max length|more than max tokens allowed",
    re.IGNORECASE,
)
NAMED_LIMITS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<size>\d+) tokens > (?P<window>\d+)",
        r"(?P<size>\d+) \+ (?P<output>\d+) > (?P<window>\d+)",
        r"\((?P<size>\d+) tokens\) exceeds the available context size \((?P<window>\d+)",
        # These providers count the output in the size that they name, so it says nothing about the prompt.
        r"maximum context length is (?P<window>\d+)",
        r"token limit: (?P<window>\d+)",
    )
]


class ApiError(Exception):
    """A refusal of our own."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code = status, message, code

    def body(self) -> Json:
        kind = TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "api_error")
        details = {"details": {"error_code": self.code}} if self.code else {}
        return {"type": "error", "error": {"type": kind, "message": f"compact-proxy: {self.message}", **details}}


@dataclass(frozen=True)
class ErrorReply:
    """An error in place of a reply: upstream's as it came, or ours if upstream gave none.

    Inside a stream its status is 200, and its body an event.
    """

    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    is_event: bool = False

    @classmethod
    def of(cls, error: ApiError) -> "ErrorReply":
        return cls(error.status, [(b"content-type", b"application/json")], encode(error.body()))

    @property
    def transient(self) -> bool:
        return self.status in TRANSIENT or (self.is_event and b"overloaded_error" in self.body)


@dataclass(frozen=True)
class Overflow:
    """Upstream found the prompt too long. It may have named these numbers."""

    size: int | None = None
    window: int | None = None
    output: int | None = None  # the request's max_tokens, where all of it counts against the window


def overflow(status: int, body: bytes) -> Overflow | None:
    """`status` is 200 for an error inside a stream."""
    text = body.decode(errors="replace").replace("\\u003e", ">")  # gateways written in Go escape it
    throttled = status == 200 and "rate_limit_error" in text
    if status != 413 and (status not in (200, 400) or throttled or not TOO_LONG.search(text)):
        return None
    for pattern in NAMED_LIMITS:
        if match := pattern.search(text):
            return Overflow(**{name: int(number) for name, number in match.groupdict().items()})
    return Overflow()


def stale_thinking(body: bytes) -> bool:
    return b"The block is bound to a different conversation" in body
