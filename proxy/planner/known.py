"""Which earlier turn a history continues, and so which checkpoint it is shown under."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from proxy.compaction.checkpoint import Checkpoint, Hidden
from proxy.compaction.view import View
from proxy.messages.history import History
from proxy.planner.drift.gaps import gaps, length
from proxy.planner.drift.matching import Match
from proxy.planner.drift.moving import checkpoint_after_drift, covers_removed_text
from proxy.planner.drift.replies import Trail, latest_trails
from proxy.planner.record import Drift, Turn


@dataclass(frozen=True)
class Known:
    """What earlier turns say about a history.

    The view's history has gaps where the client has dropped messages. Refs, and the depths of checkpoints and
    summaries, count in that one, and not in the request's.
    """

    turn: Turn | None
    view: View
    shadow: Checkpoint | None = None
    drift: Drift | None = None  # for the new turn's record
    replaced: bool = False  # the client has put something of its own in place of that turn's history

    @classmethod
    def after(
        cls,
        history: History,
        turn: Turn | None = None,
        checkpoint: Checkpoint | None = None,
        hidden: Hidden | None = None,
        shadow: Checkpoint | None = None,
    ) -> "Known":
        """The view that this turn left, with its hidden rounds put back if the history holds its reply."""
        if turn is None:
            return cls(None, View.of(history, checkpoint), shadow)
        view = View.of(history.with_gaps(gaps(turn)) if gaps(turn) else history, checkpoint)
        if hidden and _holds_reply(history, turn):
            view = view.restored(length(turn), hidden)
        return cls(turn, view, shadow, turn.drift and Drift(turn.id, turn.drift.gaps, [], turn.drift.counters))

    @classmethod
    def drifted(
        cls, match: Match, checkpoint: Checkpoint | None, hidden: Hidden | None, shadow: Checkpoint | None = None
    ) -> "Known":
        """The same, for a history that holds the turn's reply, but not the turn's history as it was."""
        turn = match.turn
        if turn.prepared and (match.replaced or covers_removed_text(match, turn.prepared.depth)):
            # The rent has bought that summary, and has to be paid again before the next is ordered.
            decision = turn.decision and msgspec.structs.replace(turn.decision, rent=0)
            turn = msgspec.structs.replace(turn, prepared=None, decision=decision)
        lasting = checkpoint_after_drift(checkpoint, match)
        outdated = checkpoint is not None and lasting is None
        if checkpoint and outdated and checkpoint.tools:  # without them, the whole prefix would be written again
            lasting = Checkpoint.uncut(match.history.links[-1], checkpoint.tools)
        view = View.of(match.history, lasting)
        # A recall in the hidden rounds may have brought back the very text that is now removed.
        if hidden and not (outdated or match.replaced or covers_removed_text(match, match.last_round)):
            view = view.restored(length(turn), hidden)
        return cls(turn, view, checkpoint_after_drift(shadow, match), match.drift, match.replaced)

    @property
    def session(self) -> str | None:
        """The session to go on in. The same opening again, after it was answered, starts a new one."""
        answered = any(traits.role == "assistant" for traits in self.view.history.traits)
        return self.turn.session if self.turn and (answered or not self.turn.reply) else None


def continued_turn(history: History, candidates: Iterable[Turn | None]) -> Turn | None:
    """The one that covers most of the history; then the one whose reply the history holds; then the newest."""
    return max(filter(None, candidates), key=lambda t: (t.depth, _holds_reply(history, t), t.at), default=None)


def made_last_reply(history: History, turn: Turn) -> bool:
    """If so, no other turn can be a better match."""
    later = history.traits[history.echo(turn.depth).stop :]
    return _holds_reply(history, turn) and all(traits.role != "assistant" for traits in later)


def unexplained(history: History, exact: Turn | None) -> Iterator[Trail]:
    """The trails to try, newest first: of replies that are later than the turn that the chain of links has found."""
    return latest_trails(history, exact.depth + _holds_reply(history, exact) if exact else 0)


def _holds_reply(history: History, turn: Turn) -> bool:
    """Only the first half of the key is compared: the call ids, where the reply has any, and else its text."""
    key = history.reply_key(turn.depth)
    return bool(key and turn.reply_key and key[:8] == turn.reply_key[:8])
