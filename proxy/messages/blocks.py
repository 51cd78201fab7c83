"""Content blocks, and what can be read in them."""

from collections.abc import Collection, Iterator
from typing import Any

from proxy.messages.codec import Json

THINKING = ("thinking", "redacted_thinking")
CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")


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


def resendable(reply: list[Json]) -> list[Json]:
    """The API makes blocks that it does not take back: blank text, and thinking with nothing after it."""
    blocks = [block for block in reply if block["type"] != "text" or block["text"].strip()]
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
