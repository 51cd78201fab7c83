"""What a cut took out of the view, by what it was: files, other calls, thinking and words."""

from collections import Counter

from proxy.compaction.carry_over.calls import Call, Kind
from proxy.compaction.carry_over.work import calls_in
from proxy.compaction.view import View, tool_tokens
from proxy.messages.blocks import THINKING
from proxy.messages.speech import speech_in
from proxy.messages.tokens import block_tokens
from proxy.web import shapes

Item = tuple[shapes.RemovedKind, str | None]  # with the name of its file or tool


def removed(before: View, after: View, tokens: int) -> list[shapes.RemovedItem]:
    """The largest first. Our estimates are converted to upstream's count, in which the cut removed `tokens`."""
    change = _sizes(before)
    change.subtract(_sizes(after))
    scale = tokens / (change.total() or 1)
    items = [
        shapes.RemovedItem(kind=kind, name=name, tokens=round(size * scale))
        for (kind, name), size in change.most_common()
        if size
    ]
    if items:
        items[0].tokens += tokens - sum(item.tokens for item in items)  # what rounding left over
    return items


def _sizes(view: View) -> Counter[Item]:
    calls: dict[tuple[int, int], Item] = {}
    for call in calls_in(view.messages, speech_in(view.messages)):
        calls[call.at, call.index] = calls[call.result_at, call.result_index] = _item(call)
    sizes = Counter[Item]({("tools", None): tool_tokens(view.tools)})
    for at, entry in enumerate(view.entries):
        words: Item = "assistant" if entry.message.role == "assistant" else "user", None
        for index, block in enumerate(entry.message.blocks):
            item: Item = ("thinking", None) if block["type"] in THINKING else calls.get((at, index), words)
            sizes[("carry-over", None) if entry.origin in ("carry-over", "pin") else item] += block_tokens(block)
    return sizes


def _item(call: Call) -> Item:
    path = ", ".join(call.files) if call.kind == Kind.EDIT else call.shows
    return ("file", path) if path else ("call", call.name)
