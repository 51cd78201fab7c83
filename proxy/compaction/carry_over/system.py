"""The net effect of the system messages that were removed, as one real system message."""

from proxy.compaction.view import Entry
from proxy.messages.codec import Json
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.messages.tokens import block_tokens


def net_effect(history: History, removed: range, room: float) -> list[Entry]:
    """Those before the first removed round closed the head, and stay whole. Of later texts, the newest stay."""
    first_round = next((at for at in removed if history.traits[at].role == "assistant"), removed.stop)
    staying: list[Json] = []
    later: list[Json] = []
    config: Json = {}
    for at in removed:
        if history.traits[at].role == "system":
            message = history[at]
            config |= message.json.get("output_config") or {}
            cleared = message.json.get("clear_at") == "next_user_message"  # the carry-over's tail holds a later one
            for block in message.blocks:
                if cleared and block["type"] == "text":
                    continue
                if at < first_round:
                    staying.append(block)
                else:
                    later.append(block)

    fitting: list[Json] = []
    for block in reversed(later):
        # Tool changes all stay, in order: a removal needs the addition before it.
        if block["type"] != "text" or (block not in fitting and (room := room - block_tokens(block)) >= 0):
            fitting.append(block)
    if not (staying or fitting or config):
        return []
    merged = {"role": "system", "content": staying + fitting[::-1]} | ({"output_config": config} if config else {})
    return [Entry(removed.start, Message.of(merged), "carry-over", sum(map(block_tokens, staying)))]
