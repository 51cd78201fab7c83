"""A finished message, as the stream that would have built it."""

from collections.abc import Iterator

import msgspec

from proxy.simulator.blocks import Json

PIECES = 3  # Enough to catch a reader that keeps only the first or the last.
# What is known before the model writes. Any other key arrives in `message_delta`.
OPENING_KEYS = frozenset({"id", "type", "role", "model", "content", "usage", "input_transformations"})
OPENING_USAGE = frozenset({"input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation"})


def stream(message: Json) -> Iterator[bytes]:
    for event in events(message):
        yield b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))


def events(message: Json) -> Iterator[Json]:
    usage = message["usage"]
    opening = {key: value for key, value in message.items() if key in OPENING_KEYS}
    closing = {key: value for key, value in message.items() if key not in OPENING_KEYS}
    counted = {key: value for key, value in usage.items() if key in OPENING_USAGE} | {"output_tokens": 1}
    unwritten: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": counted}
    yield {"type": "message_start", "message": opening | unwritten}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty, deltas = _take_apart(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": None, "stop_sequence": None} | closing,
        "usage": {key: value for key, value in usage.items() if key != "cache_creation"},
    }
    yield {"type": "message_stop"}


def _take_apart(block: Json) -> tuple[Json, list[Json]]:
    """The fields that start out empty, and the deltas that fill them."""
    match block["type"]:
        case "text":
            cited = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or []]
            empty: Json = {"text": "", "citations": []} if cited else {"text": ""}
            return empty, cited + _pieces("text_delta", "text", block["text"])
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            thought = _pieces("thinking_delta", "thinking", block["thinking"])
            return {"thinking": "", "signature": ""}, [*thought, signature]
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            # The API opens with an empty piece, and sends no other for a call without arguments.
            arguments = msgspec.json.encode(block["input"]).decode() if block["input"] else ""
            opening = {"type": "input_json_delta", "partial_json": ""}
            return {"input": {}}, [opening, *_pieces("input_json_delta", "partial_json", arguments)]
        case "compaction" if not block.get("signature"):
            return {"content": None}, [{"type": "compaction_delta", "content": block.get("content")}]
        case _:
            return {}, []


def _pieces(kind: str, key: str, whole: str) -> list[Json]:
    size = len(whole) // PIECES + 1
    return [{"type": kind, key: whole[start : start + size]} for start in range(0, len(whole), size)]
