"""Knowing a reply again when a client sends it back. Fingerprints are stored, so a change here needs a migration."""

import re
from collections.abc import Sequence

from proxy.messages.blocks import THINKING
from proxy.messages.codec import Json, canonical, digest
from proxy.messages.history import History

RANDOM_RUN = re.compile(r"[A-Za-z0-9-]{16,}")
RANDOM_CHARACTERS = 8  # different ones; a counter that is padded with zeros has fewer
SHORT_BYTES = 200
START_BYTES = 300


def fingerprint(tenant: str, reply: list[Json], before: list[Json]) -> bytes:
    """Many conversations say "Done.", so the fingerprint of a short reply includes the reply `before` it."""
    kept = echoed(reply)
    stands_alone = len(kept) >= SHORT_BYTES or has_random_id(reply)
    return digest(tenant.encode(), b"" if stands_alone else echoed(before), kept)


def fingerprint_at(history: History, at: int, reply: Sequence[Json] = ()) -> bytes:
    """Of the reply at `at`. Give `reply` for one that the history does not hold yet.

    A prefill, or a turn that was paused, is the start of the reply that follows it.
    """
    start = next(history.reply_starts(at)) if at and history.traits[at - 1].role == "assistant" else at
    before = next(history.reply_starts(start), None)
    earlier = [] if before is None else history.reply(before)
    return fingerprint(history.tenant, [*history.reply(start), *reply], earlier)


def echoed(reply: list[Json]) -> bytes:
    """What every client's echo keeps of a reply: its call ids if they are random, and else its start.

    Clients rewrite tool input, drop thinking and server calls, move or respace text, and add footers.
    """
    calls = [block for block in reply if block["type"] == "tool_use"]
    if has_random_id(reply):
        return canonical(sorted(str(call.get("id")) for call in calls))
    made = [canonical([call.get("id"), call.get("name"), call.get("input")]) for call in calls]
    return (unspaced_text(reply).encode() + b"".join(made))[:START_BYTES]


def unspaced_text(reply: list[Json]) -> str:
    return "".join(word for block in reply if block["type"] == "text" for word in str(block["text"]).split())


def has_random_id(reply: list[Json]) -> bool:
    """Some gateways only count their calls, as in `call_0` or `functions.getCustomerRecords:0`."""
    ids = [str(block.get("id")).replace(str(block.get("name")), "") for block in reply if block["type"] == "tool_use"]
    runs = [run for id in ids for run in RANDOM_RUN.findall(id)]
    return any(len(set(run)) >= RANDOM_CHARACTERS and re.search("[0-9A-Z]", run) for run in runs)


def signature(reply: list[Json]) -> bytes | None:
    """A hash of the signature of its first thinking block. Some gateways leave that empty, or put a constant there."""
    signed = (str(block.get("signature") or block.get("data")) for block in reply if block["type"] in THINKING)
    first = next(signed, "")
    return digest(first.encode()) if RANDOM_RUN.search(first) and len(set(first)) >= RANDOM_CHARACTERS else None
