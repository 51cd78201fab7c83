"""The API's errors, and builders of its blocks and messages, so that a scripted conversation reads like one."""

from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

Json = dict[str, Any]

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def text(words: str, **fields: Any) -> Json:
    return {"type": "text", "text": words, **fields}


def thinking(thought: str = "Let me think.") -> Json:
    """An unsigned thinking block. The simulator signs it in the reply."""
    return {"type": "thinking", "thinking": thought, "signature": ""}


def call(name: str, arguments: Json | None = None, /, *, id: str | None = None, **more: Any) -> Json:
    """A tool call with a fresh id: `call("read", path="a.py")` or `call("read", {"path": "a.py"})`."""
    return {"type": "tool_use", "id": id or f"toolu_{token_hex(12)}", "name": name, "input": (arguments or {}) | more}


def result(of: Json, content: str | list[Json] = "ok", **fields: Any) -> Json:
    return {"type": "tool_result", "tool_use_id": of["id"], "content": content, **fields}


def user(*content: str | Json) -> Json:
    return {"role": "user", "content": as_blocks(*content)}


def assistant(*content: str | Json) -> Json:
    return {"role": "assistant", "content": as_blocks(*content)}


def as_blocks(*content: str | Json) -> list[Json]:
    return [text(part) if isinstance(part, str) else part for part in content]


@dataclass(eq=False)
class Refusal(Exception):
    """An error reply."""

    status: int
    message: str
    headers: dict[str, str] = field(default_factory=dict)
    kind: str = "scripted"  # the broken rule, for counting
    code: str | None = None  # this and `details` go in the API's `details`
    details: Json = field(default_factory=dict)

    def __str__(self) -> str:
        return self.message

    def body(self, request_id: str) -> Json:
        error: Json = {"type": ERROR_TYPES.get(self.status, "api_error"), "message": self.message}
        if self.code:
            error["details"] = {"error_code": self.code, **self.details}
        return {"type": "error", "error": error, "request_id": request_id}


def invalid(kind: str, message: str, code: str | None = None) -> Refusal:
    return Refusal(400, message, kind=kind, code=code)
