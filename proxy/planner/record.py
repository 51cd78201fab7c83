"""What is recorded of a turn. The next turn of its conversation starts from this, so stored fields never change."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from proxy.messages.errors import Cause
from proxy.messages.request import Request
from proxy.messages.usage import Usage

Fallback = Literal["no-tools", "history"]


class Prepared(msgspec.Struct, frozen=True):
    """A summary that was ordered, and that no checkpoint holds yet."""

    key: bytes
    depth: int
    tokens: int
    deadline: float


class Decision(msgspec.Struct, frozen=True):
    """Whether a turn cuts, and why. Sizes leave out the prefix and the opening; costs are in tokens of plain input."""

    reason: str
    cuts: bool  # a cut that is due can wait for its summary
    size: int
    limit: int  # the budget, or what the ceiling leaves
    target: int
    rent: int  # paid since the last cut
    price: int  # of a cut now
    direct_cost: int  # of the conversation so far, with no proxy


class Learned(msgspec.Struct, frozen=True, omit_defaults=True):
    """What refusals have taught, besides the window."""

    long_context: bool = False  # whether the requests had that beta, which lifts the limits
    caps: dict[Cause, int] = {}
    fallback: Fallback | None = None
    fallback_until: float = 0


class CacheEntry(msgspec.Struct, frozen=True, array_like=True):
    """The start of a prompt, up to one of its cache markers."""

    messages: int  # how many whole ones it holds
    blocks: int  # and how many blocks of the next
    digest: bytes
    tokens: int  # by our estimate, with the prefix


class Cached(msgspec.Struct, frozen=True):
    """What a turn left in upstream's cache, and what it would have left there with no proxy."""

    sent: list[CacheEntry]
    direct: list[CacheEntry]
    renewed_at: float  # later than the turn, if it has been kept warm


class Drift(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a turn's history stands to an earlier turn's, in a conversation that has done more than grow."""

    previous: str  # that turn's id
    gaps: list[tuple[int, int]] = []  # the messages that the client has dropped, by the numbers that they had
    changed: list[int] = []  # those that it sent otherwise in that turn
    counters: list[int] = []  # which of the opening's numbers were not the same then
    replaced: bool = False  # the client has put a text of its own, such as a summary, in place of the start


class Refusal(msgspec.Struct, frozen=True):
    """One of a turn's requests that got an error. The turn may have gone on all the same."""

    status: int
    reason: str  # in upstream's words


class Turn(msgspec.Struct, kw_only=True):
    id: str = ""
    session: str = ""
    session_key: bytes = b""
    at: float
    model: str
    user: str | None = None  # as the request's metadata names them
    link: bytes  # of the history's last message
    depth: int
    side: bool = False  # a request that the client makes beside its conversation
    preamble: bytes = b""  # this and the next four are ids of stored pieces
    checkpoint: bytes | None = None
    shadow_checkpoint: bytes | None = None
    reply: bytes | None = None
    hidden: bytes | None = None
    reply_key: bytes | None = None
    trail: bytes | None = None  # finds it by its reply, once the history has drifted
    drift: Drift | None = None
    hidden_rounds: int = 0
    own_calls: tuple[str, ...] = ()  # the names of the proxy's tools that the model called
    refusals: tuple[Refusal, ...] = ()
    status: int | None = None  # None until it ends
    request_id: str | None = None
    decision: Decision | None = None  # None in a turn from format 0001
    prepared: Prepared | None = None
    learned: Learned | None = None
    cached: Cached | None = None
    fallback: Fallback | None = None  # what was sent in place of a view that upstream refuses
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
    cost_usd: float | None = None  # None where the price is unknown
    direct_cost_usd: float | None = None
    pings: int = 0  # that kept its cache warm
    duration_ms: float = 0

    @property
    def archived(self) -> bool:
        """Its text is in the store. Under `--no-archive` only its figures are."""
        return bool(self.preamble)

    @classmethod
    def following(cls, previous: "Turn | None", request: Request, now: float, *, side: bool) -> "Turn":
        history = request.history
        turn = cls(at=now, model=request.options.model, link=history.links[-1], depth=len(history), side=side)
        turn.user = request.user
        if previous:
            turn.scale, turn.prepared, turn.cached = previous.scale, previous.prepared, previous.cached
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
