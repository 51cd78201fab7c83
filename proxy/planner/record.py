"""What is recorded of a turn. The next turn of its conversation starts from this, so stored fields never change."""

from dataclasses import dataclass

import msgspec

from proxy.messages.request import Request
from proxy.messages.usage import Usage


class Prepared(msgspec.Struct, frozen=True):
    """A summary that was ordered, and that no checkpoint holds yet."""

    key: bytes
    depth: int
    tokens: int


class Decision(msgspec.Struct, frozen=True):
    """Whether a turn cuts, and why. Sizes are in upstream's tokens, and leave out the prefix and the opening."""

    reason: str
    size: int
    budget: int


class Turn(msgspec.Struct, kw_only=True):
    id: str = ""
    session: str = ""
    session_key: bytes = b""
    at: float
    model: str
    link: bytes  # of the history's last message
    depth: int
    side: bool = False  # a request that the client makes beside its conversation
    preamble: bytes = b""  # this and the next four are ids of stored pieces
    checkpoint: bytes | None = None
    shadow_checkpoint: bytes | None = None
    reply: bytes | None = None
    hidden: bytes | None = None
    reply_key: bytes | None = None
    hidden_rounds: int = 0
    status: int | None = None  # None until it ends
    request_id: str | None = None
    decision: Decision | None = None  # None where the turn could make no edits
    prepared: Prepared | None = None
    stages: str = ""
    scale: float = 1  # upstream's tokens for each token of our estimate
    window: int | None = None  # as learned from a refusal
    history_tokens: int = 0
    view_tokens: int = 0
    shadow_tokens: int | None = None
    summary_calls: int = 0
    usage: Usage = Usage()  # of all its rounds
    summary_usage: Usage = Usage()
    cost: float = 0  # in tokens of plain input
    direct_cost: float = 0
    duration_ms: float = 0

    @classmethod
    def following(cls, previous: "Turn | None", request: Request, now: float) -> "Turn":
        turn = cls(at=now, model=request.options.model, link=request.history.links[-1], depth=len(request.history))
        if previous:
            turn.scale, turn.prepared = previous.scale, previous.prepared
        return turn


@dataclass(frozen=True)
class Compaction:
    checkpoint: bytes
    turn_id: str
    at: float
    trigger: str
    stages: str
    pre_tokens: int
    post_tokens: int
    duration_ms: float
    shadow: bool = False
