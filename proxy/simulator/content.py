"""A block of content, reduced to what the rules, the binding and the cache need to know of it.

Its tokens are counted by ratios that were fitted to the usage that real conversations reported.
"""

import base64
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from proxy.simulator.shapes import Json, invalid

PNG = b"\x89PNG\r\n\x1a\n"
PDF_PAGE = re.compile(rb"/Type\s*/Page\b")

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

BYTES_PER_TOKEN = 3
PER_CALL = 80
PER_IMAGE = 1_600
PER_SIGNATURE_CHARACTER = 0.27


class Attachment(msgspec.Struct, frozen=True, gc=False):
    """An image, a document or a search result."""

    type: str
    path: str  # From the outermost block to this one. Empty if it is that block.
    title: str = ""
    origin: str = ""  # A search result's source, or a web result's URL.
    side: int = 0  # An image's longer side, in pixels. Known for a PNG only.
    pages: int = 0
    characters: int = 0  # Toward the limit on document text.


class Citation(msgspec.Struct, frozen=True, gc=False):
    type: str  # Of the attachment that it cites.
    index: int = 0
    title: str = ""
    origin: str = ""


def read_attachments(block: object, path: str = "") -> Iterator[Attachment]:
    """The attachments in a block, in the order in which the API numbers them."""
    if not isinstance(block, dict):
        return
    title = str(block.get("title") or "")
    match block:
        case {"type": "image"}:
            yield Attachment("image", path, side=_longer_side(block))
        case {"type": "document", "source": {"type": "base64", "data": str(data)}}:
            # No PDF is parsed here: its page objects are counted, and its size stands for its text.
            pdf = _decode(data)
            yield Attachment("document", path, title, pages=len(PDF_PAGE.findall(pdf)) or 1, characters=len(pdf))
        case {"type": "document", "source": dict(source)}:
            content = source.get("data") or source.get("content")
            yield Attachment("document", path, title, characters=_citable_characters(block, content))
            yield from _inside(content, f"{path}.source.content")
        case {"type": "search_result"}:
            characters = _citable_characters(block, block.get("content"))
            yield Attachment("search_result", path, title, str(block.get("source")), characters=characters)
        case {"type": "web_search_result"}:
            characters = len(str(block.get("encrypted_content", "")))
            yield Attachment("web_search_result", path, title, str(block.get("url")), characters=characters)
        case {"content": content}:
            yield from _inside(content, f"{path}.content")


def read_citations(block: Json) -> Iterator[Citation]:
    citations = block.get("citations")
    for citation in citations if isinstance(citations, list) else ():
        match citation:
            case {"document_index": int(index)}:
                yield Citation("document", index, str(citation.get("document_title") or ""))
            case {"search_result_index": int(index)}:
                title, source = str(citation.get("title") or ""), str(citation.get("source") or "")
                yield Citation("search_result", index, title, source)
            case {"type": "web_search_result_location"}:
                yield Citation("web_search_result", origin=str(citation.get("url")))


def _inside(content: object, path: str) -> Iterator[Attachment]:
    if isinstance(content, list):
        for index, part in enumerate(content):
            yield from read_attachments(part, f"{path}.{index}")
    else:
        yield from read_attachments(content, path)


def _citable_characters(block: Json, content: object) -> int:
    match block.get("citations"), content:
        case {"enabled": True}, str(words):
            return len(words)
        case {"enabled": True}, list(parts):
            return sum(len(str(part.get("text", ""))) for part in parts if isinstance(part, dict))
        case _:
            return 0


def _longer_side(image: Json) -> int:
    match image:
        # A PNG's width and height end at byte 24, which is character 32 of its base64.
        case {"source": {"data": str(data)}} if len(head := _decode(data[:32])) == 24 and head.startswith(PNG):
            return int(max(struct.unpack(">II", head[16:])))
        case _:
            return 0


def _decode(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:  # Tests and replayed logs put filler in place of real files.
        return b""


class Block(msgspec.Struct, frozen=True, gc=False):
    type: str
    tokens: int
    digest: bytes  # Of the block's meaning. Thinking is bound to this.
    spelling: bytes  # A digest that also covers the key order of a call's input, as the cache does.
    id: str = ""  # Of the call that it makes or answers. For a built-in tool, its versioned type.
    name: str = ""
    markers: tuple[str, ...] = ()  # The lifetimes of its cache markers.
    references: tuple[str, ...] = ()  # The tools that it loads.
    running: bool = False
    signature: str = ""
    thought: str = ""  # A digest of its thinking.
    by_code: bool = False  # A call that a running script made, and not the model.
    text_only: bool = True  # Whether a result holds nothing but text.
    effort: str = ""  # The effort that a system message sets.
    attachments: tuple[Attachment, ...] = ()
    citations: tuple[Citation, ...] = ()

    @property
    def is_server_result(self) -> bool:
        return self.type.endswith("_tool_result")


def digest(value: object) -> bytes:
    return xxh3_64_digest(msgspec.json.encode(value, order="sorted"))


def read_block(block: Json, role: str) -> Block:
    """Refuses a malformed block. Unknown types pass, since the API keeps adding them."""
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


def block_tokens(block: Json) -> int:
    return 1 + _content_tokens(block)


def _content_tokens(block: Json) -> int:
    match block:
        case {"type": "text", "text": str(words)}:
            return _text_tokens(words)
        case {"type": "thinking", "thinking": str(words)} if words:
            return _text_tokens(words)
        # Hidden thinking still fills the window, and its signature is the only sign of how much.
        case {"type": "thinking", "signature": str(hidden)} | {"type": "redacted_thinking", "data": str(hidden)}:
            return int(len(hidden) * PER_SIGNATURE_CHARACTER)
        case {"type": "image"}:
            return PER_IMAGE
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use"}:
            return PER_CALL + _json_tokens(block.get("input"))
        case {"type": "tool_result", "content": list(parts)}:
            return sum(map(_content_tokens, parts))
        case {"type": "tool_result" | "compaction"}:
            return _text_tokens(block.get("content") or "")
        case _:
            return _json_tokens(block)


def _text_tokens(words: str) -> int:
    return len(words.encode()) // BYTES_PER_TOKEN


def _json_tokens(value: object) -> int:
    return len(msgspec.json.encode(value)) // BYTES_PER_TOKEN
