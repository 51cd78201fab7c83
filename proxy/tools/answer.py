"""A result for one of our own calls."""

from proxy.messages.blocks import parts, text_block
from proxy.messages.codec import Json


def answer(call: Json, content: str | list[Json], *, error: bool = False) -> Json:
    return {"type": "tool_result", "tool_use_id": call["id"], "content": content} | (
        {"is_error": True} if error else {}
    )


def with_note(result: Json, note: str) -> Json:
    return result | {"content": [*parts(result), text_block(note)]}
