"""Content blocks, and what can be read in them."""

from collections.abc import Collection, Iterator
from typing import Any

from proxy.messages.codec import Json

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
CALLS = ("tool_use", *SERVER_CALLS)
VOID_BEFORE_FALLBACK = (*THINKING, "connector_text", "tool_use")


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def as_blocks(content: Any) -> list[Json]:
    """The API treats a string as one text block."""
    if isinstance(content, str):
        return [text_block(content)]
    return content if isinstance(content, list) else []


def parts(block: Json) -> list[Json]:
    """The blocks inside a tool result."""
    return as_blocks(block.get("content"))


def unmarked(block: Json) -> Json:
    """The block without its cache markers. A tool's input is data, and is left alone."""
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    if isinstance(bare.get("content"), list):
        bare["content"] = [unmarked(part) if isinstance(part, dict) else part for part in bare["content"]]
    return bare


def is_own(block: Json, names: Collection[str]) -> bool:
    """A call to one of the proxy's tools, which have these names."""
    return block["type"] == "tool_use" and block.get("name") in names


def is_server_result(block: Json) -> bool:
    return str(block["type"]).endswith("_tool_result")


def by_code(block: Json) -> bool:
    """A call that a script made. Its result goes to that script, and the model does not read it."""
    caller = block.get("caller")
    return block["type"] in CALLS and isinstance(caller, dict) and caller.get("type", "direct") != "direct"


def live_calls(reply: list[Json]) -> list[Json]:
    """The calls in a reply that want a result, from the client or from us."""
    return [block for block in _not_voided(reply) if block["type"] == "tool_use"]


def _not_voided(reply: list[Json]) -> list[Json]:
    """Where another model took over, thinking and unfinished calls before the last `fallback` block are void."""
    last = max((index for index, block in enumerate(reply) if block["type"] == "fallback"), default=0)
    answered = {block.get("tool_use_id") for block in reply}
    return [
        block
        for block in reply[:last]
        if block["type"] not in VOID_BEFORE_FALLBACK and (block["type"] not in SERVER_CALLS or block["id"] in answered)
    ] + reply[last:]


def resendable(reply: list[Json]) -> list[Json]:
    """The API does not take back blank text, what a fallback voids, or thinking with nothing after it."""
    blocks = [block for block in _not_voided(reply) if block["type"] != "text" or block["text"].strip()]
    if blocks and blocks[-1]["type"] in THINKING:  # a reply's thinking stays or goes as a whole
        return [block for block in blocks if block["type"] not in THINKING]
    return blocks


def strings(value: Any) -> Iterator[str]:
    """The values in a piece of JSON as text, without its keys."""
    if isinstance(value, dict):
        value = list(value.values())
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, (dict, list)):
            yield from strings(item)
        elif item is not None:
            yield str(item)


def is_binary(block: Json) -> bool:
    """An image, or a document that is not plain text."""
    kind = block["type"]
    return kind == "image" or (kind == "document" and block["source"]["type"] not in ("text", "content"))


def text_of(block: Json) -> str:
    """What a reader can see in a block. Thinking is the model's own, and is left out."""
    kind = block["type"]
    if kind == "text":
        return str(block["text"])
    if kind in THINKING:
        return ""
    if kind in CALLS:
        return "\n".join(strings(block.get("input")))
    if kind == "tool_result":
        return content if isinstance(content := block.get("content"), str) else "\n".join(map(text_of, parts(block)))
    if is_binary(block):
        return f"[{kind}]"
    if kind == "document":
        source = block["source"]
        return "\n".join(map(text_of, as_blocks(source.get("data") or source.get("content"))))
    return "\n".join(strings({key: value for key, value in block.items() if key != "type"}))


def result_block(call: Json, content: str | list[Json], *, error: bool = False) -> Json:
    return {"type": "tool_result", "tool_use_id": call["id"], "content": content} | (
        {"is_error": True} if error else {}
    )


def with_note(result: Json, note: str) -> Json:
    return result | {"content": [*parts(result), text_block(note)]}
