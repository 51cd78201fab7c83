"""Builders, so that a scripted conversation reads like one."""

from secrets import token_hex
from typing import Any

Json = dict[str, Any]


def text(words: str, **fields: Any) -> Json:
    return {"type": "text", "text": words, **fields}


def thinking(thought: str = "Let me think.") -> Json:
    """Unsigned: the simulator signs it on its way out."""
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
