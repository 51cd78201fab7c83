"""`compact`: a summary at a moment that the model chooses."""

from proxy.compaction.draft import Draft
from proxy.compaction.summary import would_gain
from proxy.compaction.view import View
from proxy.messages import rounds
from proxy.messages.blocks import result_block
from proxy.messages.codec import Json

NAME = "compact"
DEFINITION: Json = {
    "name": NAME,
    "description": (
        "Replace the earlier conversation by a summary, to free context. Use it between tasks, when the details so "
        "far are no longer needed. Compaction also happens by itself, so it is never required."
    ),
    "input_schema": {
        "type": "object",
        "properties": {"focus": {"type": "string", "description": "What the summary should keep above all."}},
    },
}


def acknowledge(call: Json, draft: Draft, *, allowed: bool) -> Json:
    if allowed and would_gain(draft):
        return result_block(call, "The earlier conversation has been compacted. Go on with the task.")
    why = "there is too little to gain" if allowed else "compaction is switched off"
    return result_block(call, f"Nothing was compacted: {why}. Go on with the task.", error=True)


def asked_focus(view: View) -> str | None:
    """The focus of a successful `compact` call in the newest round, whoever answered it. None if there is none."""
    newest = view.messages[rounds.last_round(view.messages) :]
    blocks = [block for message in newest if message.role == "assistant" for block in message.blocks]
    for call in (block for block in blocks if block["type"] == "tool_use" and block.get("name") == NAME):
        results = [b for message in newest for b in message.blocks if b.get("tool_use_id") == call["id"]]
        if results and not results[-1].get("is_error"):
            focus = call["input"].get("focus") if isinstance(call.get("input"), dict) else None
            return focus if isinstance(focus, str) else ""
    return None
