"""Token counts, from ratios fitted to the usage that real conversations reported."""

import msgspec

from proxy.simulator.blocks import Json

BYTES_PER_TOKEN = 3
PER_CALL = 80
PER_IMAGE = 1_600
PER_SIGNATURE_CHARACTER = 0.27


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
