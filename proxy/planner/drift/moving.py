"""Whether a checkpoint outlives what a client has changed before its cut.

Most changes need nothing done: a checkpoint names the messages that it shows whole, and those go as the client now
sends them. So it keeps its id, and is not stored again.
"""

import msgspec

from proxy.compaction.checkpoint import Checkpoint, Saved
from proxy.messages.blocks import THINKING
from proxy.messages.codec import Json
from proxy.messages.message import Message
from proxy.planner.drift.matching import Match


def checkpoint_after_drift(checkpoint: Checkpoint | None, match: Match) -> Checkpoint | None:
    """None if it would hide what a person now says, or keep what they have removed."""
    if checkpoint is None or match.drift is None or match.replaced or _outdated(checkpoint, match):
        return None
    changed = set(match.drift.changed)
    entries = [_updated(entry, match) if entry.at in changed else entry for entry in checkpoint.entries]
    same = all(new is old for new, old in zip(entries, checkpoint.entries, strict=True))
    return checkpoint if same else msgspec.structs.replace(checkpoint, entries=entries, link=match.history.links[-1])


def covers_removed_text(match: Match, depth: int) -> bool:
    """Could something that was made of the history up to here hold text that a person has removed?"""
    return any(edit.removes and edit.at < depth for edit in match.edits)


def _outdated(checkpoint: Checkpoint, match: Match) -> bool:
    shown = {entry.at for entry in checkpoint.entries if entry.origin == "history"}
    # A window may open with a message that the carry-over quotes. What is added to it is shown all the same.
    added = [edit for edit in match.edits if not edit.removes and edit.at in match.history.opening]
    last_recall = max((entry.at for entry in checkpoint.entries if entry.origin == "hidden"), default=0)
    return (
        any(edit.at < checkpoint.depth and edit.at not in shown for edit in match.edits if edit not in added)
        or covers_removed_text(match, checkpoint.summary.depth if checkpoint.summary else 0)
        or covers_removed_text(match, last_recall)
    )


def _updated(entry: Saved, match: Match) -> Saved:
    """The checkpoint's own copy of a message that the client has changed."""
    old, new, ours = match.earlier[entry.at], match.history[entry.at], entry.message
    if ours is None or entry.origin == "carry-over":
        return entry
    blocks = ours.blocks
    if ours.role == new.role == "assistant" and not new.traits.thinking_tokens:
        # A client strips thinking from its oldest replies on, and ours would be left behind in the middle.
        blocks = [block for block in blocks if block["type"] not in THINKING]
    elif entry.origin == "history" and new.role != "assistant" and _beside_results(old) != _beside_results(new):
        blocks = [block for block in blocks if block["type"] == "tool_result"] + _beside_results(new)
    if not blocks or blocks == ours.blocks:
        return entry
    return msgspec.structs.replace(entry, message=ours.with_blocks(blocks))


def _beside_results(message: Message) -> list[Json]:
    return [block for block in message.blocks if block["type"] != "tool_result"]
