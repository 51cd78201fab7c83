"""A view while the stages work on it, with the limits that they work to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf

from propcache import cached_property

from proxy.compaction.checkpoint import Summary, Trigger
from proxy.compaction.policy import Policy
from proxy.compaction.view import Entry, View, as_the_model_reads, tool_tokens
from proxy.messages import rounds
from proxy.messages.blocks import THINKING, text_block
from proxy.messages.codec import Json
from proxy.messages.errors import Cause
from proxy.messages.history import ref
from proxy.messages.message import Message

REQUESTED = ("manual", "tool", "reactive")
RECALL = "recall_history"
REFUSED_SHARE = 0.6  # of a refused size, where upstream did not say what would fit


def has_recall(tools: list[Json]) -> bool:
    return any(tool["name"] == RECALL for tool in tools)


@dataclass(frozen=True)
class Limits:
    """The budget, target and window that the stages work to, and what they may put in the view."""

    policy: Policy
    trigger: Trigger = "auto"
    scale: float = 1  # upstream's count of tokens, divided by our estimate
    room: float | None = None  # upstream's tokens that the window leaves for messages
    budget: float | None = None  # replaces the policy's. This and the next two are in upstream's tokens
    max_target: float = inf
    summary_from: float = inf  # a cut that removes this much has a summary
    tools: list[Json] = field(default_factory=list)  # the proxy's tools, if they may be added
    adds_tools: bool = False  # add the tools even if no stage changes anything
    manual_thinking: bool = False
    caps: Mapping[Cause, int] = field(default_factory=dict)  # what upstream limits besides tokens
    focus: str = ""
    pinned: str = ""  # the rules for all sessions
    pins: tuple[str, ...] = ()  # this session's pins
    folder: str | None = None  # where the agent can read archived results
    summary: Summary | None = None  # a new summary, for the summary stage to use
    progress_notes: bool = False  # the request's thinking blocks hold notes for the user, not reasoning


class Draft:
    """A view that the stages edit. Its sizes are estimated tokens; the limits are converted to that scale."""

    def __init__(self, view: View, limits: Limits) -> None:
        self.view, self.limits = view, limits
        self.history, self.policy = view.history, limits.policy.in_effect()
        self.entries = list(view.entries)
        self.tools = view.tools or limits.tools
        self.summary = view.checkpoint.summary if view.checkpoint else None
        self.stages: list[str] = []
        self.outgrown = False  # the carry-over leaves out what a summary should hold
        self.wants_summary = False
        self._unchanged = len(self.entries)  # thinking from here on has been dropped
        self._chars = 0.0  # measured only for a budget in characters
        self._measure()
        self.first_size, self._first_total = self.size, self.total

    @property
    def messages(self) -> list[Message]:
        return [entry.message for entry in self.entries]

    @property
    def newest_round(self) -> int:
        """The size of the newest round."""
        messages = self.messages
        return sum(message.tokens for message in messages[rounds.last_round(messages) :])

    @property
    def requested(self) -> bool:
        return self.limits.trigger in REQUESTED

    @property
    def can_recall(self) -> bool:
        return has_recall(self.tools)

    def way_back(self, at: int) -> str:
        """The end of a note on text cut from message `at`, such as "; see m41". Empty if the model has no recall."""
        return f"; see {ref(at)}" if self.can_recall else ""

    @property
    def ceiling(self) -> float:
        """The size that all the messages together must stay under, to fit the window."""
        room, reactive = self.limits.room, self.limits.trigger == "reactive"
        ceiling = inf if room is None else room / self.limits.scale - tool_tokens(self.tools)
        # Upstream refused a view that should have fitted the window, so go by the refused size.
        return self._first_total * REFUSED_SHARE if reactive and ceiling >= self._first_total else ceiling

    @property
    def budget(self) -> float:
        """The size that the messages after the opening may reach before a cut."""
        if self.policy.budget_chars:
            budget = self.policy.budget_chars * max(self.size, 1) / max(self._chars, 1)
        else:
            budget = (self.limits.budget or self.policy.budget_tokens or inf) / self.limits.scale
        ceiling = self.ceiling
        return max(min(budget, max(ceiling - (self.total - self.size), ceiling / 4)), 1)

    @property
    def target(self) -> float:
        """The size that a cut brings those messages down to."""
        return min(self.budget * self.policy.target_share, self.limits.max_target / self.limits.scale)

    @property
    def goal(self) -> float:
        """The size that the fit and summary stages work down to."""
        return self.target if self.policy.fit_to == "target" else self.budget

    @cached_property
    def open_turn(self) -> int | None:
        """With manual thinking, where the current turn starts in the history. The API needs that turn's thinking."""
        if not self.limits.manual_thinking or self.limits.trigger == "thinking":
            return None
        return rounds.open_turn(list(self.history))

    def weight(self, entry: Entry) -> int:
        """An entry's size after a cut, which drops its thinking."""
        return entry.message.tokens - (entry.message.traits.thinking_tokens if self._loses_thinking(entry) else 0)

    def would_shrink(self, entries: list[Entry]) -> bool:
        return sum(map(self.weight, entries)) < sum(map(self.weight, self.entries))

    def would_improve(self, entries: list[Entry]) -> bool:
        """Whether these entries are smaller than the view was before any stage ran."""
        return sum(map(self.weight, entries)) < self._first_total

    def put(self, stage: str, position: int, message: Message) -> None:
        old = self.entries[position]
        exempt = max(0, old.exempt - old.message.tokens + message.tokens)
        self.entries[position] = replace(old, message=message, exempt=exempt if old.exempt else 0)
        self.changed(stage, position)

    def rebuild(self, stage: str, entries: list[Entry]) -> None:
        pairs = enumerate(zip(self.entries, entries, strict=False))
        first = next((at for at, (old, new) in pairs if old.message is not new.message), len(entries))
        self.entries, self._unchanged = entries, len(entries)
        self.changed(stage, first)

    def drop_pins(self) -> None:
        """Remove the pins' messages before a cut. The carry-over holds the pins, or `with_pins` adds them again."""
        if positions := [position for position, entry in enumerate(self.entries) if entry.origin == "pin"]:
            self.entries = [entry for entry in self.entries if entry.origin != "pin"]
            self._unchanged = len(self.entries)
            self.changed(None, positions[0])

    def changed(self, stage: str | None, position: int) -> None:
        """Record a change at `position`, and drop the thinking after it, which was bound to the old text.

        Thinking is bound to the tools too, so adding them drops all of it.
        """
        position = position if self.tools == self.view.tools else 0
        for at in range(position, self._unchanged):
            if self._loses_thinking(entry := self.entries[at]):
                blocks = [block for block in entry.message.blocks if block["type"] not in THINKING]
                bare = entry.message.with_blocks(blocks or [text_block("[No reply]")])
                self.entries[at] = replace(entry, message=bare)
        self.entries = as_the_model_reads(self.entries)
        self._unchanged = min(self._unchanged, position)
        if stage and stage not in self.stages:
            self.stages.append(stage)
        self._measure()

    def _loses_thinking(self, entry: Entry) -> bool:
        return entry.message.traits.thinking_tokens > 0 and (self.open_turn is None or entry.at < self.open_turn)

    def _measure(self) -> None:
        messages = self.messages
        start = rounds.server_start(messages)
        self.total = sum([message.tokens for message in messages[start:]])
        end = rounds.opening(messages)
        self.opening = next((at for at in range(start, end) if self.entries[at].origin == "carry-over"), end)
        counted = self.entries[self.opening :]
        self.size = sum([entry.message.tokens - entry.exempt for entry in counted])
        if self.policy.budget_chars:
            self._chars = sum([e.message.traits.chars * (1 - e.exempt / max(e.message.tokens, 1)) for e in counted])
