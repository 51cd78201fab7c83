"""Where a list of messages may be cut, by the API's rules."""

from collections.abc import Iterator, Sequence

from proxy.messages.blocks import SERVER_CALLS, THINKING, is_server_result
from proxy.messages.message import Message


def starts_round(messages: Sequence[Message], at: int) -> bool:
    """Whether a round starts at `at`. The API treats adjacent assistant messages as one."""
    return at > 0 and messages[at].role == "assistant" and messages[at - 1].role != "assistant"


def prefill_start(messages: Sequence[Message]) -> int:
    """Where the client's prefill of the reply starts, or `len(messages)`. A paused turn is not a prefill."""
    for at in reversed(range(len(messages))):
        if messages[at].role != "assistant":
            return at + 1
        if messages[at].traits.server_step or messages[at].traits.compacted:
            break
    return len(messages)


def last_round(messages: Sequence[Message]) -> int:
    """Where the newest round starts; `len(messages)` if the model has not spoken yet. A prefill starts no round."""
    newest_first = reversed(range(prefill_start(messages)))
    return next((at for at in newest_first if starts_round(messages, at) or _resumes(messages, at)), len(messages))


def _resumes(messages: Sequence[Message], at: int) -> bool:
    """Whether a turn that the server paused goes on at `at`. That counts as a round of its own."""
    return at > 0 and messages[at].role == "assistant" and messages[at - 1].traits.server_step


def opening(messages: Sequence[Message]) -> int:
    """Where the opening ends: at the first round, or after the round of a server-side compaction block."""
    after = server_start(messages)
    return next((at for at in range(after + 1, len(messages)) if starts_round(messages, at)), len(messages))


def before_user_text(messages: Sequence[Message]) -> int:
    """The last position at which a user message can be inserted. The API refuses one after a system message."""
    return max((at + 1 for at, message in enumerate(messages) if message.role != "system"), default=0)


def server_start(messages: Sequence[Message]) -> int:
    """Where the model starts to read: the server ignores everything before its last compaction block."""
    return max([at for at, message in enumerate(messages) if message.traits.compacted], default=0)


def cuts(messages: Sequence[Message]) -> list[int]:
    """The starts of rounds that are not inside a server call. A running client call blocks no cut: it is kept."""
    prefill = prefill_start(messages)
    return [
        at
        for at, index in _between_calls(messages)
        if index == 0 and at < prefill
        # A summary call sends the messages up to a cut, and the API refuses a turn that ends with thinking.
        if starts_round(messages, at)
        or (_resumes(messages, at) and messages[at - 1].blocks[-1]["type"] not in THINKING)
    ]


def cuts_before_server_calls(messages: Sequence[Message]) -> list[tuple[int, int]]:
    """The message and block at which each server call starts. A paused turn may have no other place to cut."""
    found = []
    for at, index in _between_calls(messages):
        blocks = messages[at].blocks if at < len(messages) else []
        if blocks and blocks[index]["type"] in SERVER_CALLS:
            while index and blocks[index - 1]["type"] in ("text", *THINKING):  # what leads up to a call stays with it
                index -= 1
            found.append((at, index))
    return found


def is_finished(messages: Sequence[Message]) -> bool:
    """Whether the server has nothing left to do: the turn is not paused, and no call awaits its result."""
    return messages[-1].role != "assistant" and (len(messages), 0) in _between_calls(messages)


def _between_calls(messages: Sequence[Message]) -> Iterator[tuple[int, int]]:
    """The message and block of each place in the replies at which no call awaits its result, the end included.

    A server call's result can open a later assistant message, after any number of rounds for its script. Until then the
    API takes only results. So a server call that never gets a result counts as abandoned once the user speaks.
    """
    replies = [message for message in messages if message.role == "assistant"]
    answered = {block.get("tool_use_id") for reply in replies for block in reply.blocks if is_server_result(block)}
    pending: set[str] = set()
    client_called = False
    for at, message in enumerate(messages):
        if message.role != "assistant":
            client_called = False
            if pending and message.role == "user" and not message.traits.only_results:
                pending &= answered
            continue
        for index, block in enumerate(message.blocks or [{"type": "text"}]):
            if not (pending or client_called):
                yield at, index
            client_called |= block["type"] == "tool_use"
            if block["type"] in SERVER_CALLS:
                pending.add(block["id"])
            pending.discard(block.get("tool_use_id", ""))
    if not (pending or client_called):
        yield len(messages), 0


def running_calls(messages: Sequence[Message]) -> set[str]:
    """The ids of the calls whose latest result says "running". They must stay in view for their later results."""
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
            if not (answered or at + 1 in (start, len(messages))):
                break
            start, answered = at, False
    return start
