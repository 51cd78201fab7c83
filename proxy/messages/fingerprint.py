"""Recognising a reply when a client sends it back. Fingerprints are stored, so a change here needs a migration."""

import re
from collections.abc import Sequence

from proxy.messages.blocks import THINKING
from proxy.messages.codec import Json, canonical, digest
from proxy.messages.history import History

RANDOM_RUN = re.compile(r"[A-Za-z0-9-]{16,}")
RANDOM_CHARACTERS = 8  # a random id has this many different characters; a zero-padded counter has fewer
SHORT_BYTES = 200
START_BYTES = 300


def fingerprint(tenant: str, reply: list[Json], before: list[Json]) -> bytes:
    """Hash a reply. Many conversations say "Done.", so a short reply is hashed together with the reply `before` it."""
    kept = echoed(reply)
    stands_alone = len(kept) >= SHORT_BYTES or has_random_id(reply)
    return digest(tenant.encode(), b"" if stands_alone else echoed(before), kept)


def fingerprint_at(history: History, at: int, reply: Sequence[Json] = ()) -> bytes:
    """The fingerprint of the reply at `at`. Pass `reply` if the history does not hold it yet."""
    # A prefill or a paused turn counts as the start of the reply that follows it.
    start = next(history.reply_starts(at)) if at and history.traits[at - 1].role == "assistant" else at
    before = next(history.reply_starts(start), None)
    earlier = [] if before is None else history.reply(before)
    return fingerprint(history.tenant, [*history.reply(start), *reply], earlier)


def echoed(reply: list[Json]) -> bytes:
    """What survives of a reply in any client's echo: its call ids if they are random, and otherwise its start."""
    # Clients rewrite tool input, drop thinking and server calls, move or respace text, and add footers.
    calls = [block for block in reply if block["type"] == "tool_use"]
    if has_random_id(reply):
        return canonical(sorted(str(call.get("id")) for call in calls))
    made = [canonical([call.get("id"), call.get("name"), call.get("input")]) for call in calls]
    return (unspaced_text(reply).encode() + b"".join(made))[:START_BYTES]


def unspaced_text(reply: list[Json]) -> str:
    return "".join(word for block in reply if block["type"] == "text" for word in str(block["text"]).split())


def has_random_id(reply: list[Json]) -> bool:
    """Whether a call's id is random. Some gateways only number their calls, as in `call_0` or `functions.get:0`."""
    ids = [str(block.get("id")).replace(str(block.get("name")), "") for block in reply if block["type"] == "tool_use"]
    runs = [run for id in ids for run in RANDOM_RUN.findall(id)]
    return any(len(set(run)) >= RANDOM_CHARACTERS and re.search("[0-9A-Z]", run) for run in runs)


def signature(reply: list[Json]) -> bytes | None:
    """A hash of a reply's first thinking signature. None if it is empty or a constant, as from some gateways."""
    signed = (str(block.get("signature") or block.get("data")) for block in reply if block["type"] in THINKING)
    first = next(signed, "")
    return digest(first.encode()) if RANDOM_RUN.search(first) and len(set(first)) >= RANDOM_CHARACTERS else None
