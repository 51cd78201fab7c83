"""Content blocks, and what can be read in them."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from proxy.messages.codec import Json

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
CALLS = ("tool_use", *SERVER_CALLS)
VOID_BEFORE_FALLBACK = (*THINKING, "connector_text", "tool_use")


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def result_block(call: Json, content: str | list[Json], *, error: bool = False) -> Json:
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": content}
    return result | {"is_error": True} if error else result


def as_blocks(content: Any) -> list[Json]:
    """The API treats a string as one text block."""
    if isinstance(content, str):
        return [text_block(content)]
    return content if isinstance(content, list) else []


def inner_blocks(block: Json) -> list[Json]:
    """The blocks inside a tool result."""
    return as_blocks(block.get("content"))


def unmarked(block: Json) -> Json:
    """The block without its cache markers. A tool's input is data, and is left alone."""
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    if isinstance(bare.get("content"), list):
        bare["content"] = [unmarked(inner) if isinstance(inner, dict) else inner for inner in bare["content"]]
    return bare


def is_own(block: Json, names: Collection[str]) -> bool:
    """Whether a block calls one of the proxy's tools, whose names are `names`."""
    return block["type"] == "tool_use" and block.get("name") in names


def is_server_result(block: Json) -> bool:
    return str(block["type"]).endswith("_tool_result")


def by_code(block: Json) -> bool:
    """Whether a server-side script made this call. Its result goes to the script, and the model does not read it."""
    caller = block.get("caller")
    return block.get("type") in CALLS and isinstance(caller, dict) and caller.get("type", "direct") != "direct"


def live_calls(reply: list[Json]) -> list[Json]:
    """The calls in a reply that need a result, from the client or from the proxy."""
    return [block for block in _not_voided(reply) if block["type"] == "tool_use"]


def _not_voided(reply: list[Json]) -> list[Json]:
    """Drop what a `fallback` block voids: the thinking and unfinished calls from before another model took over."""
    last = max((index for index, block in enumerate(reply) if block["type"] == "fallback"), default=0)
    answered = {block.get("tool_use_id") for block in reply}
    return [
        block
        for block in reply[:last]
        if block["type"] not in VOID_BEFORE_FALLBACK and (block["type"] not in SERVER_CALLS or block["id"] in answered)
    ] + reply[last:]


def resendable(reply: list[Json]) -> list[Json]:
    """A reply without what the API refuses to take back: blank text, voided blocks, and thinking at the end."""
    blocks = [block for block in _not_voided(reply) if block["type"] != "text" or block["text"].strip()]
    if blocks and blocks[-1]["type"] in THINKING:  # a reply's thinking stays or goes as a whole
        return [block for block in blocks if block["type"] not in THINKING]
    return blocks


def strings(value: Any, skip: Callable[[str], bool] = lambda _: False) -> Iterator[str]:
    """The values in a piece of JSON as text, except those whose key is to be skipped."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if not skip(key)]
    if isinstance(value, list):
        for item in value:
            yield from strings(item, skip)
    elif value is not None:
        yield str(value)


def is_binary(block: Json) -> bool:
    """Whether a block is an image, or a document that is not plain text."""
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
        return (
            content
            if isinstance(content := block.get("content"), str)
            else "\n".join(map(text_of, inner_blocks(block)))
        )
    if is_binary(block):
        return f"[{kind}]"
    if kind == "document":
        source = block["source"]
        return "\n".join(map(text_of, as_blocks(source.get("data") or source.get("content"))))
    return "\n".join(strings({key: value for key, value in block.items() if key != "type"}))


def with_note(result: Json, note: str) -> Json:
    return result | {"content": [*inner_blocks(result), text_block(note)]}
