"""A block of content, reduced to what the rules, the binding and the cache need to know of it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from proxy.simulator.attachments import Attachment, Citation, read_attachments, read_citations
from proxy.simulator.blocks import Json
from proxy.simulator.errors import invalid
from proxy.simulator.tokens import block_tokens

THINKING = frozenset({"thinking", "redacted_thinking"})
SERVER_CALLS = frozenset({"server_tool_use", "mcp_tool_use"})
VOID_BEFORE_FALLBACK = THINKING | {"connector_text", "tool_use"}

REQUIRED: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "image": {"source": dict},
    "document": {"source": dict},
    "thinking": {"thinking": str, "signature": str},
    "redacted_thinking": {"data": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    "server_tool_use": {"id": str, "name": str, "input": dict},
    "tool_result": {"tool_use_id": str},
    "tool_reference": {"tool_name": str},
}


class Block(msgspec.Struct, frozen=True, gc=False):
    type: str
    tokens: int
    digest: bytes  # Of what it means: thinking is bound to this.
    spelling: bytes  # Also of the key order in a tool's input, which the cache notices.
    id: str = ""  # Of the call that it makes or answers. For a built-in tool, its versioned type.
    name: str = ""
    markers: tuple[str, ...] = ()  # The lifetimes of its cache markers.
    references: tuple[str, ...] = ()  # The tools that it loads.
    running: bool = False
    signature: str = ""
    thought: str = ""  # A digest of its thinking.
    by_code: bool = False  # A call that a running script made, and not the model.
    text_only: bool = True  # Of a result's content.
    effort: str = ""  # The one that a system message sets.
    attachments: tuple[Attachment, ...] = ()
    citations: tuple[Citation, ...] = ()

    @property
    def is_server_result(self) -> bool:
        return self.type.endswith("_tool_result")


def digest(value: object) -> bytes:
    return xxh3_64_digest(msgspec.json.encode(value, order="sorted"))


def read_block(block: Json, role: str) -> Block:
    """Refuses a block that is wrong in any place. Unknown types pass: the API keeps adding them."""
    _check(block)
    kind = block["type"]
    plain = _plain(block)
    parts = block["content"] if kind == "tool_result" and isinstance(block.get("content"), list) else []
    inner = tuple(ttl for part in parts for ttl in lifetimes(part))
    if inner and lifetimes(block):
        raise invalid("cache_marker", "cache_control may not be specified within `tool_result.content`")
    if kind in THINKING and lifetimes(block):
        raise invalid("cache_marker", f"{kind}.cache_control: Extra inputs are not permitted")
    if kind == "tool_result":
        plain["content"] = [_plain(part) for part in as_list(block.get("content") or [])]
    meaning = digest([role, plain])
    return Block(
        type="empty_compaction" if kind == "compaction" and block.get("content") is None else kind,
        tokens=block_tokens(plain),
        digest=meaning,
        spelling=xxh3_64_digest(meaning + msgspec.json.encode(block.get("input"))),
        id=_call_id(block),
        name=_tool_name(block),
        markers=inner or lifetimes(block),
        references=_references(block),
        running=block.get("status") == "running",
        signature=str(block.get("signature") or block.get("data") or ""),
        thought=xxh3_64_hexdigest(block["thinking"].encode())[:8] if kind == "thinking" else "0" * 8,
        by_code=_is_by_code(block),
        text_only=all(part["type"] == "text" for part in parts),
        attachments=tuple(read_attachments(block)),
        citations=tuple(read_citations(block)),
    )


def read_tool(tool: Json) -> Block:
    if tool.get("defer_loading") and lifetimes(tool):
        raise invalid("cache_marker", "tools: a tool with `defer_loading` cannot have cache_control")
    plain = _plain(tool)
    meaning = digest(plain)
    return Block(
        type="deferred_tool" if tool.get("defer_loading") else "tool",
        tokens=block_tokens(plain),
        digest=meaning,
        spelling=meaning,
        id=str(tool.get("type", "")),
        name=str(tool.get("name", "")),
        markers=lifetimes(tool),
    )


def voided(message: Sequence[tuple[str, str]]) -> list[int]:
    """Given each block's type and id, the places of those that the message's last `fallback` block makes void."""
    last = max((index for index, (kind, _) in enumerate(message) if kind == "fallback"), default=0)
    answered = {id for kind, id in message if kind.endswith("_tool_result")}
    return [
        index
        for index, (kind, id) in enumerate(message[:last])
        if kind in VOID_BEFORE_FALLBACK or (kind in SERVER_CALLS and id not in answered)
    ]


def voided_in_reply(content: list[Json]) -> list[int]:
    return voided([(block["type"], _call_id(block)) for block in content])


def as_list(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def lifetimes(holder: Json) -> tuple[str, ...]:
    match holder.get("cache_control"):
        case None:
            return ()
        case {"type": "ephemeral", **rest} if rest.get("ttl") in (None, "5m", "1h"):
            return (str(rest.get("ttl") or "5m"),)
        case _:
            raise invalid("cache_marker", "cache_control: expected type 'ephemeral', with a ttl of '5m' or '1h'")


def _check(block: Any) -> None:
    if not isinstance(block, dict) or not isinstance(kind := block.get("type"), str):
        raise invalid("shape", "type: Field required")
    for field, expected in REQUIRED.get(kind, {}).items():
        if not isinstance(block.get(field), expected):
            raise invalid("shape", f"{kind}.{field}: Field required, as {expected.__name__}")
    if kind == "text" and not block["text"].strip():
        need = "contain non-whitespace text" if block["text"] else "be non-empty"
        raise invalid("blank_text", f"text content blocks must {need}")
    if kind == "compaction" and not isinstance(block.get("content"), str | None):
        raise invalid("shape", "compaction.content: Input should be a string")
    if kind == "tool_result":
        if block.get("status") and block.get("is_error"):
            raise invalid("async_result", "`status` and `is_error` cannot be set together")
        content = block.get("content")
        if not isinstance(content, str | list | None):
            raise invalid("shape", "tool_result.content: Input should be a string or a list")
        for part in content if isinstance(content, list) else ():
            _check(part)


def _plain(block: Json) -> Json:
    # SDKs echo the fields that a reply left out as nulls.
    return {key: value for key, value in block.items() if key != "cache_control" and value is not None}


def _call_id(block: Json) -> str:
    return str(block.get("id") or block.get("tool_use_id") or "")


def _is_by_code(block: Json) -> bool:
    match block:
        case {"type": "tool_use", "caller": {"type": str(caller)}}:
            return caller.startswith("code_execution")
        case _:
            return False


def _tool_name(block: Json) -> str:
    match block:
        case {"name": str(name)} | {"type": "tool_addition", "tool": {"definition": {"name": str(name)}}}:
            return name
        case _:
            return ""


def _references(block: Json) -> tuple[str, ...]:
    match block:
        case {"type": "tool_result", "content": list(parts)} | {"content": {"tool_references": list(parts)}}:
            return tuple(str(part["tool_name"]) for part in parts if isinstance(part, dict) and "tool_name" in part)
        case {"type": "tool_addition", "tool": {"type": "tool_reference", "name": str(name)}}:
            return (name,)
        case _:
            return ()
