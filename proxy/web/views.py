"""What people are told about a view: where each message came from, and what became of those that it lacks."""

import re
from collections.abc import Collection, Iterator, Sequence

from proxy.compaction.view import OWN_PLACE, View
from proxy.messages.blocks import THINKING, is_own
from proxy.messages.codec import Json
from proxy.messages.history import ref
from proxy.messages.message import Message
from proxy.messages.speech import voices_in

NAMED = re.compile(r"\bm([0-9]{1,9})\b")
# These lines of a carry-over name messages without saying anything of them.
BOOKKEEPING = re.compile(r"\[\d+ (messages archived at|more did not fit)|# Summary up to")
STARTS_PASSAGE = re.compile(r"# |\[?m[0-9]|\[(Added|Then) at m[0-9]")
PASSAGE_CHARS = 600


def sources(view: View, own_tools: Collection[str]) -> list[Json]:
    """A reply with hidden rounds is stored whole as upstream saw it, but the client did get some of it."""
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
            found.setdefault(ref(at), []).append(passage[:PASSAGE_CHARS] + "…" * (len(passage) > PASSAGE_CHARS))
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
