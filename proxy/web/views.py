"""What people are told about a view: where each message came from, and what a cut took out."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from proxy.compaction.carry_over.calls import Call, Kind
from proxy.compaction.carry_over.work import calls_in
from proxy.compaction.view import OWN_PLACE, View, tool_tokens
from proxy.messages.blocks import THINKING, is_own
from proxy.messages.codec import Json
from proxy.messages.history import ref
from proxy.messages.message import Message
from proxy.messages.speech import speech_in, voices_in
from proxy.messages.tokens import block_tokens
from proxy.web import shapes

NAMED = re.compile(r"\bm([0-9]{1,9})\b")
# These lines of a carry-over name messages without saying anything of them.
BOOKKEEPING = re.compile(r"\[\d+ (messages archived at|more did not fit)|# Summary up to")
STARTS_PASSAGE = re.compile(r"# |\[?m[0-9]|\[(Added|Then) at m[0-9]")
PASSAGE_CHARS = 600

Item = tuple[shapes.RemovedKind, str | None]  # with the name of its file or tool


def sources(view: View, own_tools: Collection[str]) -> list[Json]:
    """Where each message comes from. A reply counts as hidden only if the client got none of its blocks."""
    found, own_calls = [], set[object]()
    for entry in view.entries:
        blocks = entry.message.blocks if own_tools else []
        own_calls.update(block.get("id") for block in blocks if entry.origin == "hidden" and is_own(block, own_tools))
        hidden = [at for at, block in enumerate(blocks) if block.get("tool_use_id", block.get("id", "")) in own_calls]
        got_some = len(hidden) < sum(block["type"] not in THINKING for block in entry.message.blocks)
        origin = "history" if entry.origin == "hidden" and got_some else entry.origin
        found.append({"ref": ref(entry.at), "origin": origin, "hidden_blocks": hidden})
    return found


def states(view: View) -> list[str]:
    """For each message of the history: kept, stubbed or archived."""
    found = ["archived"] * len(view.history)
    for entry in view.entries:
        if entry.origin not in ("carry-over", "pin") and entry.at < len(found) and found[entry.at] != "kept":
            whole = view.untouched(entry) or entry.origin == "hidden"
            whole = whole or all(
                b in entry.message.blocks or b["type"] in THINKING for b in view.history[entry.at].blocks
            )
            found[entry.at] = "kept" if whole else "stubbed"
    return found


def archived(view: View) -> range:
    """The messages that the carry-over stands in for. Some of their calls may be repeated after it."""
    start = next((entry.at for entry in view.entries if entry.origin == "carry-over"), None)
    if start is None:
        return range(0)
    after = (entry.at for entry in view.entries if entry.origin in OWN_PLACE and entry.at >= start)
    return range(start, next(after, len(view.history)))


def left(view: View) -> dict[str, list[str]]:
    """For each archived message, the passages of the carry-over that name it."""
    places = archived(view)
    texts = []
    for message in (entry.message for entry in view.entries if entry.origin == "carry-over"):
        if message.role == "user":  # its first text ends in a closing line, which is about no message
            texts += [message.user_texts[0].rpartition("\n\n")[0], *message.user_texts[1:]]
        elif message.role == "assistant":
            texts.append(message.blocks[0]["text"])
    found: dict[str, list[str]] = {}
    for first_line, passage in _passages("\n".join(texts)):
        for at in sorted({int(number) for number in NAMED.findall(first_line) if int(number) in places}):
            shown = passage if len(passage) <= PASSAGE_CHARS else f"{passage[:PASSAGE_CHARS]}…"
            found.setdefault(ref(at), []).append(shown)
    return found


def speech(messages: Sequence[Message], leaving_out: Collection[int]) -> dict[str, dict[str, list[Json]]]:
    """As `shapes.Speech`."""
    found: dict[str, dict[str, list[Json]]] = {}
    for (at, index), voices in sorted(voices_in(messages).items()):
        if at not in leaving_out:
            found.setdefault(str(at), {})[str(index)] = [
                {"speaker": each.speaker.name.lower(), "label": each.label, "text": each.text} for each in voices
            ]
    return found


def _passages(text: str) -> Iterator[tuple[str, str]]:
    """Each line that names a message. One that is a heading or a label comes with the text under it."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if not NAMED.search(line) or BOOKKEEPING.match(line):
            continue
        stop = number + 1
        if line.startswith("# ") or line.endswith((":", "]")):
            most = min(len(lines), stop + PASSAGE_CHARS)
            stop = next((at for at in range(stop, most) if STARTS_PASSAGE.match(lines[at])), most)
        yield line, "\n".join(lines[number:stop]).strip()


def removed(before: View, after: View, tokens: int) -> list[shapes.RemovedItem]:
    """What a cut took out, the largest first. Sizes are converted to upstream's count, by which it took `tokens`."""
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
