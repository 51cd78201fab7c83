"""What a request inherits from the turn that it continues. Where the two disagree, the request is right."""

from dataclasses import dataclass
from functools import partial

import msgspec

from proxy.compaction.checkpoint import Checkpoint, Hidden
from proxy.compaction.draft import Limits
from proxy.compaction.policy import Policy
from proxy.compaction.rebuild import echo_is_whole, rebuilt, without_removed, without_thinking
from proxy.compaction.view import View
from proxy.messages.alignment import Alignment, align
from proxy.messages.history import History
from proxy.messages.request import Request, Sent
from proxy.planner.parent import Lineage, Match
from proxy.planner.record import Drift, Pieces, Turn
from proxy.planner.steps import Compute, ReadPieces, ReadSent, Steps


@dataclass(frozen=True)
class Known:
    """The view's history has gaps where the client has dropped messages. Refs and depths count in that one."""

    turn: Turn | None  # the parent, or an earlier try at this very history
    view: View
    shadow: Checkpoint | None = None
    # The rest is for the new turn's record.
    parent: str | None = None
    unseen: int = 0
    drift: Drift | None = None
    starts_part: bool = False


def known_from(request: Request, lineage: Lineage, policy: Policy, pins: tuple[str, ...], pinned: str) -> Steps[Known]:
    if (match := lineage.match) is None:
        return Known(None, View.of(request.history), unseen=lineage.unseen)
    turn = match.turn
    parent, starts_part = (turn.parent, turn.starts_part) if match.is_retry else (turn.id, False)
    known = partial(Known, parent=parent, unseen=lineage.unseen, starts_part=starts_part)
    pieces: Pieces = yield ReadPieces(turn)
    limits = Limits(
        policy,
        pins=pins,
        pinned=pinned,
        manual_thinking=request.manual_thinking,
        progress_notes=request.shows_progress_notes,
    )

    # A carry-over holds the pins of the session that it was made in.
    same_setting = turn.prefix == request.prefix.digest and lineage.session == turn.session
    if match.exact and (same_setting or not (any(pieces) or turn.prepared)):
        history = request.history.with_gaps(turn.gaps) if turn.gaps else request.history
        view = View.of(history, pieces.checkpoint)
        if pieces.hidden:
            view = yield Compute(partial(_after_reply, view, request, turn.length, pieces.hidden, match, limits))
        return known(turn, view, pieces.shadow, drift=turn.drift and Drift(turn.id, turn.gaps))

    earlier: Sent | None = match.earlier or (yield ReadSent(request.tenant, turn.id))
    if earlier is None:
        return known(*_anew(request.history, turn, pieces.checkpoint))
    aligned: Alignment = yield Compute(partial(align, earlier.history, request.history, match.at))
    if aligned.replaced:
        unseen = min(lineage.unseen, len(request.history))
        return known(*_anew(request.history, turn, pieces.checkpoint), unseen=unseen, starts_part=True)
    if turn.prepared and not turn.prepared.held_by:
        turn = msgspec.structs.replace(turn, prepared=msgspec.structs.replace(turn.prepared, held_by=turn.id))
    view, shadow = yield Compute(partial(_views, pieces, aligned, earlier, request, match, limits))
    drifted = turn.drift or not match.exact
    drift = Drift(turn.id, aligned.history.gaps, aligned.changed) if drifted else None
    return known(turn, view, shadow, drift=drift)


def _anew(history: History, turn: Turn, checkpoint: Checkpoint | None) -> tuple[Turn, View]:
    """Nothing that was made of the earlier history holds. Our tools stay, or the prefix would be written again."""
    decision = turn.decision and msgspec.structs.replace(turn.decision, rent=0)
    uncut = Checkpoint.uncut(history.links[-1], checkpoint.tools) if checkpoint and checkpoint.tools else None
    return msgspec.structs.replace(turn, prepared=None, decision=decision), View.of(history, uncut)


def _views(
    pieces: Pieces, aligned: Alignment, earlier: Sent, request: Request, match: Match, limits: Limits
) -> tuple[View, Checkpoint | None]:
    """The view, and shadow mode's checkpoint, for a request that differs from the earlier one."""
    now = Sent(aligned.history, request.prefix_json)
    intact = aligned.same_until if match.turn.prefix == request.prefix.digest else 0

    def again(checkpoint: Checkpoint | None) -> View:
        if checkpoint is None:
            return View.of(aligned.history)
        summary = checkpoint.summary and without_removed(checkpoint.summary, earlier, now)
        return rebuilt(checkpoint, summary, aligned, intact, limits)

    view = again(pieces.checkpoint)
    if pieces.hidden:
        same_before = intact == aligned.reply == len(aligned.earlier) and view.checkpoint is pieces.checkpoint
        view = _after_reply(view, request, aligned.reply, pieces.hidden if same_before else None, match, limits)
    return view, again(pieces.shadow).checkpoint


def _after_reply(view: View, request: Request, at: int, hidden: Hidden | None, match: Match, limits: Limits) -> View:
    """The reply at `at` had hidden rounds. Puts them back; or, if they must go, drops the thinking bound to them."""
    if hidden and match.holds_reply and echo_is_whole(hidden, Sent(view.history, request.prefix_json), at):
        return view.restored(at, hidden)
    return without_thinking(view, len(view.entries) - (len(view.history) - at), limits)
