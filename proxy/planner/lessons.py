"""What refusals have taught about upstream, so that the next turn is not refused for the same reason."""

from proxy.messages.errors import Overflow
from proxy.planner.facts import LESSON_SECONDS, Facts
from proxy.planner.record import Turn


class Lessons:
    """They are kept twice: in memory for the tenant's other conversations, and in the record for after a restart."""

    def __init__(self, facts: Facts, record: Turn) -> None:
        self._record, self._shared = record, facts.shared
        self._key = facts.request.tenant, record.model, facts.wishes.long_context
        self.reply_room: int | None = None  # as a refusal demanded it; it follows this request's max_tokens
        previous = facts.known.turn
        today = previous and previous.at // LESSON_SECONDS == record.at // LESSON_SECONDS
        recorded = previous.window if previous and today and previous.model == record.model else None
        record.window = self._shared.windows.get(self._key, recorded)

    def overflowed(self, overflow: Overflow) -> None:
        if overflow.window:
            self._record.window = self._shared.windows[self._key] = overflow.window
            self.reply_room = overflow.output
