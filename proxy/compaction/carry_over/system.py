"""The net effect of the system messages that were removed, as one real system message."""

import re

from proxy.compaction.draft import Draft
from proxy.compaction.view import Entry
from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.history import ref
from proxy.messages.message import Message
from proxy.messages.prose import both_ends
from proxy.messages.speech import sounds_like_rule
from proxy.messages.tokens import block_tokens

LEAST_TOKENS = 60  # of a text that is cut
MOST_REFS = 20


def net_effect(draft: Draft, removed: range, room: float) -> list[Entry]:
    """Those before the first removed round closed the head, and stay whole."""
    history = draft.history
    first_round = next((at for at in removed if history.traits[at].role == "assistant"), removed.stop)
    blocks: list[tuple[int, Json]] = []
    config: Json = {}
    for at in (at for at in removed if history.traits[at].role == "system"):
        config |= history[at].json.get("output_config") or {}
        cleared = history[at].json.get("clear_at") == "next_user_message"  # the tail holds a later one
        blocks += [(at, block) for block in history[at].blocks if not (cleared and block["type"] == "text")]
    staying = [block for at, block in blocks if at < first_round]
    content = staying + _fitted(draft, [(at, block) for at, block in blocks if at >= first_round], room)
    if not (content or config):
        return []
    merged = {"role": "system", "content": content} | ({"output_config": config} if config else {})
    return [Entry(removed.start, Message.of(merged), "carry-over", sum(map(block_tokens, staying)))]


def _fitted(draft: Draft, blocks: list[tuple[int, Json]], room: float) -> list[Json]:
    """Tool changes all stay, in order: a removal needs the addition before it. Of the texts, rules and the newest."""
    latest = {_kind(block["text"]): place for place, (_, block) in enumerate(blocks) if block["type"] == "text"}
    fitted = {place: block for place, (_, block) in enumerate(blocks) if block["type"] != "text"}
    left_out = []
    for place in sorted(latest.values(), key=lambda place: (not sounds_like_rule(blocks[place][1]["text"]), -place)):
        at, block = blocks[place]
        if (tokens := block_tokens(block)) > room >= 2 * LEAST_TOKENS:
            keep = int(len(block["text"]) * room / tokens / 2)
            block = text_block(both_ends(block["text"], keep, draft.way_back(at)))
        if (tokens := block_tokens(block)) <= room:
            fitted[place] = block
            room -= tokens
        else:
            left_out.append(ref(at))
    note = f"[{len(left_out)} older system messages are archived. The latest: {', '.join(left_out[:MOST_REFS])}]"
    return [text_block(note)] * bool(left_out) + [fitted[place] for place in sorted(fitted)]


def _kind(text: str) -> str:
    """A harness's counter, such as tokens left, is outdated by the next."""
    return re.sub(r"[\d,.]+", "", text) if text.lstrip().startswith("<") else text
