"""How much of a prompt upstream's cache holds, judged from what the turn before left in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from proxy.compaction.view import View
from proxy.messages.codec import Json, canonical, digest, encode
from proxy.messages.history import History
from proxy.messages.markers import markers
from proxy.messages.message import Message, Traits
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import CacheEntry

SURELY_CACHED_TOKENS = 4_096  # every model caches a prompt of this size


def covered(start: int, estimate: int, size: int, scale: float) -> int:
    """The true size of a prompt's start, given our estimates of that start and of the prompt, and the prompt's size.

    Only the short part after the start is estimated, since a token of it costs many times one that is read.
    """
    return max(0, size - round((estimate - start) * scale)) if start else 0


@dataclass(frozen=True)
class Prompt:
    """Messages with their prefix, as the cache sees them."""

    outgoing: Outgoing
    history: History
    own_tools: list[Json]
    places: list[int]  # of each message, in the history
    traits: list[Traits]
    message: Callable[[int], Message]  # by its position here
    tokens: int  # by our estimate, with the prefix

    @classmethod
    def of(cls, view: View, outgoing: Outgoing) -> "Prompt":
        places, traits = [entry.at for entry in view.entries], [message.traits for message in view.messages]
        tools, tokens = outgoing.own_tools(view), outgoing.estimate(view)
        return cls(outgoing, view.history, tools, places, traits, view.messages.__getitem__, tokens)

    @classmethod
    def unedited(cls, view: View, outgoing: Outgoing) -> "Prompt":
        """What the client sent. It can be far longer than the view, so no view is made of it."""
        history, tokens = view.history, outgoing.request.prefix.tokens + view.history_tokens
        places = [at for at in range(len(history)) if at not in history.gone]
        traits = [history.traits[at] for at in places]
        return cls(outgoing, history, [], places, traits, lambda position: history[places[position]], tokens)

    def entries(self) -> list[CacheEntry]:
        """What the client's markers write."""
        request, in_hidden_round = self.outgoing.request, self.places[-1] == len(self.history)
        ends = [(0, 0)] if request.prefix.lifetimes else []
        if request.parameters.cache_control or (in_hidden_round and self.outgoing.client_lifetime):
            ends.append((len(self.places), 0))
        else:
            ends += [self._end_of_marker(at) for at in self.history.marked[-4:]]
        return [self.entry(*end) for end in ends]

    def cached(self, entries: Sequence[CacheEntry]) -> CacheEntry | None:
        """The longest of an earlier prompt's entries that this one starts with."""
        within = (entry for entry in reversed(entries) if entry.messages + bool(entry.blocks) <= len(self.places))
        return next(
            (entry for entry in within if self.entry(entry.messages, entry.blocks).digest == entry.digest), None
        )

    def _end_of_marker(self, at: int) -> tuple[int, int]:
        """Some clients put a passing note after the marked block, so a marker can fall inside a message."""
        position = next((n for n in reversed(range(len(self.places))) if self.places[n] <= at), 0)
        blocks = self.message(position).blocks
        marked = [blocks.index(block) + 1 for block, _ in markers(self.history[at]) if block in blocks]
        return (position, marked[-1]) if marked and marked[-1] < len(blocks) else (position + 1, 0)

    def entry(self, count: int, blocks: int = 0) -> CacheEntry:
        """The cache entry for the prefix, `count` messages, and `blocks` blocks of the next message."""
        request, parameters = self.outgoing.request, self.outgoing.request.parameters
        name = digest(parameters.model.encode(), request.prefix.digest, encode(self.own_tools))
        if count or blocks:
            # A change to any of these spares the prefix, but not the messages.
            settings = canonical(
                [parameters.thinking, parameters.tool_choice, (parameters.output_config or {}).get("effort")]
            )
            rest = self.message(count).blocks[:blocks] if blocks else []
            name = digest(name, settings, b"".join([each.id for each in self.traits[:count]]), canonical(rest))
        after = self.traits[count + bool(blocks) :]
        return CacheEntry(count, blocks, name, self.tokens - sum([each.tokens for each in after]))
