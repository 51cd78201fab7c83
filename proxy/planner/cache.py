"""How much of a prompt upstream's cache holds, judged from what the turn before left in it."""

from collections.abc import Sequence

from proxy.compaction.view import View
from proxy.messages.codec import canonical, digest, encode
from proxy.messages.markers import markers
from proxy.planner.outgoing import Outgoing
from proxy.planner.record import CacheEntry


class Prompt:
    """A view with its prefix, as the cache sees it."""

    def __init__(self, view: View, outgoing: Outgoing) -> None:
        request, options = outgoing.request, outgoing.request.options
        self._view, self._outgoing = view, outgoing
        self._prefix = digest(options.model.encode(), request.preamble.digest, encode(outgoing.own_tools(view)))
        # A change to any of these spares the prefix, but not the messages.
        self._settings = canonical([options.thinking, options.tool_choice, (options.output_config or {}).get("effort")])

    def entries(self, *, marked_by_us: bool = False) -> list[CacheEntry]:
        """What its markers write."""
        view, request = self._view, self._outgoing.request
        ends = [(0, 0)] if request.preamble.lifetimes or marked_by_us else []
        if marked_by_us or request.options.cache_control or (view.under_way and self._outgoing.client_lifetime):
            ends.append((len(view.entries), 0))
        else:
            ends += [self._end_of_marker(at) for at in view.history.marked[-4:]]
        return [self._entry(*end) for end in ends]

    def cached(self, entries: Sequence[CacheEntry]) -> CacheEntry | None:
        """The longest of an earlier prompt's entries that this one starts with."""
        within = (
            entry for entry in reversed(entries) if entry.messages + bool(entry.blocks) <= len(self._view.entries)
        )
        return next(
            (entry for entry in within if self._entry(entry.messages, entry.blocks).digest == entry.digest), None
        )

    def _end_of_marker(self, at: int) -> tuple[int, int]:
        """Some clients put a passing note after the marked block, so a marker can fall inside a message."""
        entries = self._view.entries
        position = next((n for n in reversed(range(len(entries))) if entries[n].at <= at), 0)
        blocks = entries[position].message.blocks
        marked = [blocks.index(block) + 1 for block, _ in markers(self._view.history[at]) if block in blocks]
        return (position, marked[-1]) if marked and marked[-1] < len(blocks) else (position + 1, 0)

    def _entry(self, count: int, blocks: int) -> CacheEntry:
        whole = self._view.messages[:count]
        rest = self._view.messages[count].blocks[:blocks] if blocks else []
        ids = b"".join([message.traits.id for message in whole])
        name = digest(self._prefix, self._settings, ids, canonical(rest)) if count or blocks else self._prefix
        after = self._view.messages[count + bool(blocks) :]
        return CacheEntry(count, blocks, name, self._outgoing.estimate(self._view) - sum([m.tokens for m in after]))
