"""The net effect of the system messages that were removed, as one real system message."""

import re

from proxy.compaction.carry_over.allocator import Allocator, Need, Part
from proxy.compaction.carry_over.said import note_offer, refs
from proxy.compaction.draft import Draft
from proxy.compaction.view import Entry
from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.message import Message


def net_effect(draft: Draft, removed: range, room: float) -> list[Entry]:
    history = draft.history
    blocks: list[tuple[int, Json]] = []
    config: Json = {}
    for at in (at for at in removed if history.traits[at].role == "system"):
        config |= history[at].json.get("output_config") or {}
        cleared = history[at].json.get("clear_at") == "next_user_message"  # the tail holds a later one
        blocks += [(at, block) for block in history[at].blocks if not (cleared and block["type"] == "text")]
    content = _fitted(draft, blocks, room)
    if not (content or config):
        return []
    merged = {"role": "system", "content": content} | ({"output_config": config} if config else {})
    return [Entry(removed.start, Message.of(merged), "carry-over")]


def _fitted(draft: Draft, blocks: list[tuple[int, Json]], room: float) -> list[Json]:
    """Tool changes all stay, in order: a removal needs the addition before it. Of the texts, the short and newest."""
    texts = {(at, number): block["text"] for number, (at, block) in enumerate(blocks) if block["type"] == "text"}
    latest, allocator = {_kind(text): place for place, text in texts.items()}, Allocator(room)
    allocator.fill(note_offer(draft, place, "", texts[place], Need.OPEN) for place in latest.values())
    fitted = {number: block for number, (_, block) in enumerate(blocks) if block["type"] != "text"}
    fitted |= {offer.place[1]: text_block(str(text)) for offer, text in allocator.taken()}
    left_out = [offer.place[0] for offer in allocator.left_out(Part.NOTES)]
    notes = [text_block(f"[{len(left_out)} system messages did not fit: {refs(left_out)}]")] if left_out else []
    return notes + [fitted[number] for number in sorted(fitted)]


def _kind(text: str) -> str:
    """A harness's counter, such as tokens left, is outdated by the next."""
    return re.sub(r"[\d,.]+", "", text) if text.lstrip().startswith("<") else text
