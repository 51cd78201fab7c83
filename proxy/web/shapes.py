"""What our own routes answer with."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from proxy.compaction.checkpoint import Origin, Outcome
from proxy.planner.decision import FLOOR_TOKENS, MOST_AT_RISK, RENT_TIMES_PRICE

Role = Literal["admin", "reader", "tenant"]
ColdCause = Literal["not marked", "expired", "model changed", "prefix changed", "request changed"]
RemovedKind = Literal["file", "call", "thinking", "assistant", "user", "carry-over", "tools"]


class Shape(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True)


class Tokens(Shape):
    """Tokens by price class, as upstream billed them."""

    input: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    output: int


class Priced(Shape):
    """The dollars of those turns in a sum whose price is known."""

    cost_usd: float
    direct_cost_usd: float
    saved_usd: float
    saved_by_markers_usd: float
    saved_by_cuts_usd: float


class Savings(Shape):
    """In tokens of plain input, weighed by price class, and net of summaries, hidden rounds and pings."""

    estimate: Literal[True] = True
    shadow: bool = False
    """Whether this is what shadow turns would have saved."""
    cost: float
    """With the proxy; for a shadow turn, as it would have been."""
    direct_cost: float
    """As it would have been without the proxy."""
    saved: float
    """Negative where the proxy cost more."""
    saved_by_markers: float
    """What the proxy's cache markers and pings would have saved with no cut."""
    saved_by_cuts: float
    """The rest of `saved`."""
    ratio: float | None
    """The cost over the direct cost: in dollars where those are known, and else in tokens."""
    cost_usd: float | None
    """In dollars at list prices, like the next four. Null where a model's price is unknown."""
    direct_cost_usd: float | None
    saved_usd: float | None
    saved_by_markers_usd: float | None
    saved_by_cuts_usd: float | None
    priced: Priced | None
    """Where the dollars above are null, the dollars of the turns that do have a price."""


class Totals(Shape):
    turns: int
    shadow_turns: int
    subscription_turns: int
    hidden_rounds: int
    summary_calls: int
    peak_history_tokens: int
    peak_view_tokens: int
    tokens: Tokens
    """All that was billed, hidden rounds and summaries included."""
    summary_tokens: Tokens
    savings: Savings
    """Of the turns that were not in shadow mode."""
    shadow_savings: Savings | None = None
    """What the shadow turns would have saved. It is never added to what the others did save."""
    unpriced_turns: int = 0
    """Turns whose price is unknown. A sum that holds one has its dollars only in `priced`."""

    @property
    def headline(self) -> Savings:
        """The saving to show first: the shadow turns', where no other turn cost anything."""
        return self.savings if self.savings.cost or self.savings.direct_cost else self.shadow_savings or self.savings


class Session(Totals):
    id: str
    tenant: str
    owner: str
    """For people: the tenant, shortened, after the first user that its requests name."""
    users: list[str]
    """The end users that its requests name, in the order in which they came: the first 100."""
    parent: str | None
    """For a subagent, the session that it works for."""
    title: str
    model: str
    created_at: datetime
    updated_at: datetime
    compactions: int
    archived: bool
    """False where only its figures were kept."""
    depth: int = 0
    """In a nested list, how many of the sessions that it works for are listed above it."""


class Sessions(Shape):
    data: list[Session]
    has_more: bool
    first_id: str | None
    last_id: str | None
    """The cursor for `after_id`. Where two tenants use that id, it is `tenant/id`, and so is `first_id`."""


class Branch(Shape):
    id: str
    """The id of its last turn."""
    main: bool
    side: bool
    """A request that the client made beside its conversation, such as for a suggestion."""
    part: int | None
    """Null for a request that belongs to no conversation, such as for a title."""
    turns: int
    own_turns: list[int]
    """The numbers of its turns that are on no branch listed before it."""
    messages: int
    updated_at: datetime


class Part(Shape):
    """A stretch of a session. A new part begins when the client replaces its history."""

    part: int
    """Its number, from 1."""
    branch: str
    """The id of its last turn."""
    users: list[str]
    turns: int
    first_turn: int
    last_turn: int
    messages: int
    created_at: datetime
    updated_at: datetime


class SessionDetail(Session):
    branches: list[Branch]
    histories: list[Branch]
    """The branches, divided where a part begins. Along one of these, a ref names one message."""
    parts: list[Part]
    models: list[str]
    """Those that its conversation has used, in order."""
    compact_requested: bool
    """A request to compact waits for its next turn."""


class Subagents(Shape):
    data: list[str]
    """Their ids, at any depth."""


class Deleted(Shape):
    id: str
    sessions: int
    """How many were erased, subagents included."""


class DeletedUser(Shape):
    id: str
    sessions: int
    """How many sessions had turns of theirs. A session that has other users' turns too is kept."""
    turns: int


class Decision(Shape):
    """Sizes are in tokens, without the prefix and the opening. Costs are in tokens of plain input."""

    reason: str
    cuts: bool
    """False beside a reason to cut, while the summary is being made."""
    size: int
    limit: int
    """The budget, or what the ceiling leaves."""
    target: int
    rent: int
    """What the tokens that a cut would remove have cost since the last cut."""
    price: int
    """What a cut would cost now."""
    direct_cost: int
    """Of the conversation's earlier turns, with no proxy."""
    summary_failed: bool
    """The summary for its cut failed, or did not come in time."""
    floor: int = FLOOR_TOKENS
    """Under this size, no cut is made to save money."""
    rent_needed: int = Field(default_factory=lambda decision: round(RENT_TIMES_PRICE * decision["price"]))
    """A cut that is to save money waits until the rent is this much."""
    most_at_risk: int = Field(default_factory=lambda decision: round(MOST_AT_RISK * decision["direct_cost"]))
    """The cut also waits until a session that ended right after it would lose no more than this."""


class Refusal(Shape):
    status: int
    """200 where the error came inside a stream."""
    reason: str
    """In upstream's words."""


class Markers(Shape):
    """The lifetimes of cache markers, in seconds. 0 is no marker."""

    prefix: int
    messages: int


class Turn(Shape):
    id: str
    turn: int
    """Its number in the session, from 1."""
    parent: str | None
    """The id of the turn whose reply its history continues."""
    starts_part: bool
    """It continues its parent, but the client has replaced the start of the history."""
    user: str | None
    at: datetime
    model: str
    status: int | None
    """Null while under way; 499 if the client left."""
    request_id: str | None
    trace_id: str | None
    subscription: bool
    checkpoint: str | None
    archived: bool
    """False where only its figures were kept."""
    messages: int
    """The length of its history."""
    decision: Decision | None
    """Null only for a turn of store format 0001. Its reason is `edits off` where none were allowed."""
    markers: Markers | None
    """The cache markers that the proxy added."""
    fallback: Literal["no-markers", "no-tools", "history"] | None
    """How it was sent, since upstream refused the proxy's edits."""
    stages: list[str]
    history_tokens: int
    view_tokens: int
    shadow_tokens: int | None
    """In shadow mode, what the view would have been."""
    refusals: list[Refusal]
    """Its requests that got an error. The turn may have gone on all the same."""
    hidden_rounds: int
    own_calls: list[str]
    """The names of the proxy's tools that the model called in those rounds."""
    summary_calls: int
    pings: int
    """The calls that kept its cache warm."""
    usage: Tokens
    """Of all its rounds and pings."""
    summary_usage: Tokens
    savings: Savings
    duration_ms: float


class Turns(Shape):
    data: list[Turn]


class Choice(Shape):
    """What became of the things that one part of a carry-over offered for one reason."""

    part: str
    reason: str
    outcome: Outcome
    count: int
    tokens: int
    """Estimated: what they take, or would have taken."""
    refs: list[str]
    """Of the newest few."""


class Compaction(Shape):
    turn_id: str
    checkpoint: str
    at: datetime
    trigger: str
    cold_because: ColdCause | None = None
    """For the trigger `idle`: why the cache did not hold the messages."""
    stages: list[str]
    pre_tokens: int
    post_tokens: int
    duration_ms: float
    shadow: bool
    choices: list[Choice]
    """What was kept or left out, and why. Empty where the compaction made no new carry-over."""


class Compactions(Shape):
    data: list[Compaction]


class RemovedItem(Shape):
    kind: RemovedKind
    name: str | None
    """The file that was read or changed, or the tool of any other call."""
    tokens: int
    """Negative where the view gained some, as it does with a first carry-over."""


class Removed(Shape):
    turn_id: str
    tokens: int
    """The size before the turn's compactions, less the size after. The items add up to it."""
    data: list[RemovedItem]


class Voice(Shape):
    """A stretch of a text block, without the tags around it and without colour codes."""

    speaker: Literal["person", "harness", "instructions", "program"]
    label: str | None
    """Such as `system reminder` or `command`. Null for a person's own words."""
    text: str


Speech = dict[str, dict[str, list[Voice]]]


class Prompt(Shape):
    messages: list[dict[str, Any]]
    model: str
    system: Any = None
    tools: list[dict[str, Any]] | None = None
    speech: Speech | None = None
    """If asked for. By message and block number, each text that is more than a person's plain words."""


class PartTranscript(Prompt):
    part: int
    branch: str


class Transcript(Prompt):
    parts: list[PartTranscript] | None = None
    """The whole story, where `messages` is not all of it. Of several parts, `messages` is the latest."""


class Source(Shape):
    ref: str
    origin: Origin
    """`hidden` where the client got none of the message."""
    hidden_blocks: list[int]
    """The calls to the proxy's tools, and their results."""


class Archived(Shape):
    count: int
    first: str
    last: str


class View(Prompt):
    """What went upstream in a turn's last round. Its messages have no cache markers."""

    turn_id: str
    sources: list[Source]
    """For each message of the view, where it comes from."""
    states: list[Literal["kept", "stubbed", "archived"]]
    """For each message of the history, what became of it."""
    archived: Archived | None
    """The messages that the carry-over stands in for, including those whose calls the view repeats."""
    left: dict[str, list[str]]
    """By the ref of an archived message, the passages of the carry-over that name it."""
    summary: str | None


class Original(Shape):
    ref: str
    role: str
    content: list[dict[str, Any]]


class NewPin(Shape):
    model_config = ConfigDict(extra="forbid")
    text: str


class Focus(Shape):
    model_config = ConfigDict(extra="forbid")
    focus: str | None = None
    """What the summary should attend to."""


class Pin(Shape):
    id: str
    text: str
    at: datetime


class Pins(Shape):
    data: list[Pin]


class Rights(Shape):
    role: Role
    tenant: str | None
    """Whose sessions it reads. Null where it reads everyone's."""
    can_change: bool


class Health(Shape):
    status: Literal["ok", "degraded"]
    store: str | None = None


class ErrorDetail(Shape):
    type: str
    message: str


class Error(Shape):
    type: Literal["error"]
    error: ErrorDetail
