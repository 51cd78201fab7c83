"""Where a list of messages may be cut, by the API's rules."""

from collections.abc import Sequence

from proxy.messages.blocks import CALLS
from proxy.messages.message import Message


def starts_round(messages: Sequence[Message], at: int) -> bool:
    """Adjacent assistant messages are one to the API."""
    return at > 0 and messages[at].role == "assistant" and messages[at - 1].role != "assistant"


def last_round(messages: Sequence[Message]) -> int:
    """Where the newest round starts; the length, if the model has not spoken yet."""
    return next((at for at in reversed(range(len(messages))) if starts_round(messages, at)), len(messages))


def opening(messages: Sequence[Message]) -> int:
    """Where the opening ends: at the first round, or after the round of a server-side compaction block."""
    after = server_start(messages)
    return next((at for at in range(after + 1, len(messages)) if starts_round(messages, at)), len(messages))


def before_user_text(messages: Sequence[Message]) -> int:
    """How many of these can stay if a user message is to follow, which may not come after a system message."""
    return max(at + 1 for at, message in enumerate(messages) if message.role != "system")


def server_start(messages: Sequence[Message]) -> int:
    """The server ignores all that comes before its last compaction block."""
    return max([at for at, message in enumerate(messages) if message.traits.compacted], default=0)


def cuts(messages: Sequence[Message]) -> list[int]:
    """The starts of rounds that do not fall inside a server call.

    A server call's result can open a later assistant message, and the calls that its code makes name it as
    their caller. An asynchronous client call does not block a cut: see `running_calls`.
    """
    opened: dict[str, int] = {}
    inside: set[int] = set()
    for at, message in enumerate(messages):
        for block in message.blocks if message.role == "assistant" else []:
            if block["type"] in CALLS and block["type"] != "tool_use":
                opened[block["id"]] = at
            server_call = block.get("tool_use_id") or (block.get("caller") or {}).get("tool_id")
            if server_call in opened:
                inside.update(range(opened[server_call] + 1, at + 1))
                opened[server_call] = at
    return [at for at in range(len(messages)) if starts_round(messages, at) and at not in inside]


def running_calls(messages: Sequence[Message]) -> set[str]:
    """The calls that these messages leave open. Later results need them to stay in view."""
    status = {
        block["tool_use_id"]: block.get("status")
        for message in messages
        if message.role == "user"
        for block in message.blocks
        if block["type"] == "tool_result"
    }
    return {call for call, latest in status.items() if latest == "running"}


def open_turn(messages: Sequence[Message]) -> int:
    """Where the model's current turn starts: after the last user message that is not an answer to calls."""
    start, answered = len(messages), False
    for at in reversed(range(len(messages))):
        if messages[at].role == "user":
            answered = answered or any(block["type"] == "tool_result" for block in messages[at].blocks)
        elif messages[at].role == "assistant":
            continues = answered or at + 1 in (start, len(messages))
            if not continues:
                break
            start, answered = at, False
    return start
