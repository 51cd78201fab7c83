"""What is recorded of a turn. The next turn of its conversation starts from this, so stored fields never change."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from proxy.compaction.checkpoint import Checkpoint, Hidden
from proxy.messages.codec import Json
from proxy.messages.errors import Cause
from proxy.messages.fingerprint import fingerprint_at, signature
from proxy.messages.history import Gaps, History
from proxy.messages.markers import FIVE_MINUTES, HOUR
from proxy.messages.usage import Usage

Fallback = Literal["no-markers", "no-tools", "history"]
LIFETIMES = (0, FIVE_MINUTES, HOUR)  # of a cache marker; the first is no marker


class Prepared(msgspec.Struct, frozen=True):
    """A summary that was ordered, and that no checkpoint holds yet."""

    key: bytes
    depth: int
    tokens: int
    deadline: float
    held_by: str | None = None  # once the request has changed: the last turn that held all that it was made from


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
    summary_failed: bool = False  # the summary for its cut failed, or did not come in time


class Learned(msgspec.Struct, frozen=True, omit_defaults=True):
    """What refusals have taught, besides the window."""

    long_context: bool = False  # whether the requests had that beta, which lifts the limits
    caps: dict[Cause, int] = {}
    fallback: Fallback | None = None
    fallback_until: float = 0
    no_markers_until: float = 0


class Markers(msgspec.Struct, frozen=True, omit_defaults=True):
    """The cache markers that the proxy adds to a request. Lifetimes are in seconds, and 0 is no marker."""

    prefix: int = 0
    messages: int = 0
    stop_at_reply: bool = False  # the client rewrites what follows the last reply, so that would never be read


class Pace(msgspec.Struct, frozen=True, array_like=True):
    """How a prefix, or a conversation's messages, have come back so far. Sizes are in estimated tokens."""

    at: float  # when they were last sent
    tokens: int
    lifetime: int = 0  # of the marker that they got then
    repeated: int = 0  # how many of those tokens the request before had sent too
    costs: tuple[float, ...] = (0, 0, 0)  # what each of `LIFETIMES` would have cost, beyond the cheapest
    hour_failed: bool = False  # upstream was paid to keep them for an hour, and did not


class CacheEntry(msgspec.Struct, frozen=True, array_like=True):
    """The start of a prompt, up to one of its cache markers."""

    messages: int  # how many whole ones it holds
    blocks: int  # and how many blocks of the next
    digest: bytes
    tokens: int  # by our estimate, with the prefix


class Envelope(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a later call repeats of a request to reach the same cache, region and payer. It holds no credential."""

    origin: str  # of upstream, without the path of its base URL, which can hold a token
    path: str  # the route's
    headers: dict[str, str] = {}
    fields: Json = {}


class Cached(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a turn left in upstream's cache, and what it would have left there with no proxy."""

    sent: list[CacheEntry]
    direct: list[CacheEntry]
    renewed_at: float  # later than the turn, if it has been kept warm
    ping_allowance: float = 0  # what the conversation's pings may still cost, in tokens of plain input
    long_wait: float = 0  # the latest for a tool that outlasted the cache's lifetime, in seconds
    # These two are only for messages that the client does not mark.
    pace: Pace | None = None
    ends: list[CacheEntry] = []  # where a marker of ours could have gone
    envelope: Envelope | None = None  # only where the view has a checkpoint, which `audit` can ask about


class Drift(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a turn's history stands to an earlier turn's, in a conversation that has done more than grow."""

    previous: str  # that turn's id
    gaps: Gaps = []  # the messages that the client has dropped, by the numbers that they had
    changed: list[int] = []  # the numbers at which that turn had another message


class Pieces(NamedTuple):
    """What a turn left for the next one's view."""

    checkpoint: Checkpoint | None = None
    hidden: Hidden | None = None
    shadow: Checkpoint | None = None


class Refusal(msgspec.Struct, frozen=True):
    """One of a turn's requests that got an error. The turn may have gone on all the same."""

    status: int
    reason: str  # in upstream's words


class Turn(msgspec.Struct, kw_only=True):
    id: str = ""
    tenant: str = ""
    session: str = ""
    session_key: bytes = b""
    at: float
    model: str
    user: str | None = None  # as the request's metadata names them
    parent: str | None = None  # the id of the turn whose reply its history continues
    starts_part: bool = False  # the client has put a text of its own, such as a summary, in place of the start
    link: bytes  # of the history's last message
    depth: int
    unseen: int = 0  # how many messages its conversation already had when we first met it
    prefix: bytes | None = None  # a digest of the tools and the system prompt
    side: bool = False  # a request that the client makes beside its conversation
    preamble: bytes = b""  # this and the next four are ids of stored pieces
    checkpoint: bytes | None = None
    shadow_checkpoint: bytes | None = None
    reply: bytes | None = None
    hidden: bytes | None = None
    fingerprint: bytes | None = None  # of its reply
    signature: bytes | None = None  # a digest of the thinking signature in its reply
    drift: Drift | None = None
    hidden_rounds: int = 0
    own_calls: tuple[str, ...] = ()  # the names of the proxy's tools that the model called
    refusals: tuple[Refusal, ...] = ()
    status: int | None = None  # None until it ends
    request_id: str | None = None
    trace_id: str | None = None
    subscription: bool = False  # it came on a subscription login
    decision: Decision | None = None  # None in a turn from format 0001
    prepared: Prepared | None = None
    learned: Learned | None = None
    cached: Cached | None = None
    markers: Markers | None = None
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
    cache_saving: float = 0  # what our markers and pings would have saved with no cut
    cache_saving_usd: float = 0
    pings: int = 0  # that kept its cache warm
    duration_ms: float = 0

    @property
    def archived(self) -> bool:
        """Its text is in the store. Under `--no-archive` only its figures are."""
        return bool(self.preamble)

    @property
    def allows_own_tools(self) -> bool:
        return self.fallback not in ("no-tools", "history")

    @property
    def gaps(self) -> Gaps:
        return self.drift.gaps if self.drift else []

    @property
    def length(self) -> int:
        """Of its history with the gaps, which is the number of its reply."""
        return self.depth + sum(stop - start for start, stop in self.gaps)

    def replied(self, history: History, reply: list[Json]) -> None:
        """Notes what will find this turn when its reply comes back."""
        self.fingerprint, self.signature = fingerprint_at(history, len(history), reply), signature(reply)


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
