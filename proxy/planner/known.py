"""Which earlier turn a history continues, and so which checkpoint it is shown under."""

from collections.abc import Iterable
from dataclasses import dataclass

from proxy.compaction.checkpoint import Checkpoint, Hidden
from proxy.compaction.view import View
from proxy.messages.history import History
from proxy.planner.record import Turn


@dataclass(frozen=True)
class Known:
    """What earlier turns say about a history."""

    turn: Turn | None
    view: View
    shadow: Checkpoint | None = None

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
        view = View.of(history, checkpoint)
        if turn and hidden and _holds_reply(history, turn):
            view = view.restored(turn.depth, hidden)
        return cls(turn, view, shadow)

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


def _holds_reply(history: History, turn: Turn) -> bool:
    """Only the first half of the key is compared: the call ids, where the reply has any, and else its text."""
    key = history.reply_key(turn.depth)
    return bool(key and turn.reply_key and key[:8] == turn.reply_key[:8])
