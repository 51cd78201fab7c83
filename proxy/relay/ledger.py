"""A turn's record: its session, sizes and cost, kept up as the turn goes and saved at the moments that matter."""

import logging
import secrets
import time
from dataclasses import asdict

from proxy.compaction.checkpoint import Hidden
from proxy.compaction.pipeline import Outcome
from proxy.compaction.view import View
from proxy.messages import rounds
from proxy.messages.codec import Json, digest, encode
from proxy.messages.errors import CREDENTIAL_REFUSED, Overflow
from proxy.messages.history import History, reply_key
from proxy.messages.usage import Usage, prompt_size
from proxy.relay.outgoing import Outgoing
from proxy.relay.savings import Supposition, cost
from proxy.relay.services import WINDOW_SECONDS, Services
from proxy.relay.upstream import Headers
from proxy.relay.wire import Incoming
from proxy.store.records import Compaction, Record, Turn, session_key

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, services: Services, incoming: Incoming, outgoing: Outgoing, previous: Turn | None) -> None:
        self.services, self.incoming, self.outgoing, self.previous = services, incoming, outgoing, previous
        request, history = outgoing.request, outgoing.request.history
        named, parent = incoming.session
        session = named or _continued_session(previous, history) or f"s_{secrets.token_hex(6)}"
        # A window that the conversation learned elsewhere holds for the day, and then lapses like our own.
        today = previous and previous.at // WINDOW_SECONDS == services.clock() // WINDOW_SECONDS
        learned = previous.window if previous and today and previous.model == request.options.model else None
        wide = "context-1m" in incoming.header("anthropic-beta")
        self._window_key = incoming.tenant, request.options.model, wide
        self.turn = Turn(
            id=f"turn_{secrets.token_hex(8)}",
            session=session,
            session_key=session_key(incoming.tenant, session),
            at=services.clock(),
            model=request.options.model,
            link=history.links[-1],
            depth=len(history),
            side=_is_side_request(incoming, history),
            scale=previous.scale if previous else 1,
            window=services.windows.get(self._window_key, learned),
        )
        self.record = Record(incoming.tenant, parent, self.turn, history)
        self.turn.preamble = self._add_piece(request.preamble_json)  # no other field: some hold credentials
        # Nothing is stored for a credential that upstream has not taken. An earlier turn shows that it has,
        # unless the tenant has many credentials.
        taken = incoming.credential == incoming.tenant or incoming.credential in services.credentials
        self.accepted = previous is not None and taken
        self.output_room: int | None = None  # for this turn alone, since it follows the request's max_tokens
        self._saved = False
        self._calls = 0
        self._first_round: Usage | None = None
        self._last_output = 0
        self._shadow_summary = 0

    @property
    def cache_is_cold(self) -> bool:
        lifetime = self.outgoing.lifetime
        return bool(lifetime and self.previous and self.turn.at - self.previous.at > lifetime)

    def headers(self) -> Headers:
        """What the client is told about its turn."""
        ours = {"x-compact-session": self.turn.session, "x-compact-stages": self.turn.stages}
        ours["x-compact-thinking"] = "dropped" if "thinking" in self.turn.stages else ""
        return [(name.encode(), value.encode()) for name, value in ours.items() if value]

    def size(self, view: View) -> int:
        return round(self.outgoing.estimate(view) * self.turn.scale)

    def sends(self, view: View) -> None:
        self.turn.checkpoint = self.services.memory.attach(self.record, view.checkpoint)
        if self._first_round is None:
            self._measure(view, self.size(view))

    def calls_upstream(self) -> None:
        self._calls += 1
        if self._calls == 1:
            self.services.metrics.added_seconds.observe(time.perf_counter() - self.incoming.received)

    def overflowed(self, view: View, overflow: Overflow) -> None:
        if overflow.window:
            turn, self.output_room = self.turn, overflow.output
            turn.window = self.services.windows[self._window_key] = overflow.window
            turn.scale = self.outgoing.rescaled(view, overflow.size, turn.scale)

    def compacted(self, before: View, outcome: Outcome, started: float, *, shadow: bool = False) -> None:
        turn, after = self.turn, outcome.view.checkpoint
        if not (after and after.trigger and outcome.stages):
            return
        stages, elapsed = ",".join(outcome.stages), round(1000 * (time.perf_counter() - started), 1)
        sizes = self.size(before), self.size(outcome.view)
        compaction = Compaction(
            after.id, turn.id, self.services.clock(), after.trigger, stages, *sizes, elapsed, shadow
        )
        self.record.compactions.append(compaction)
        _log(turn.session, compaction)
        if not shadow:
            turn.stages = ",".join(dict.fromkeys(filter(None, [*turn.stages.split(","), *outcome.stages])))
            for stage in outcome.stages:
                self.services.metrics.stages.labels(stage).inc()

    def shadowed(self, outcome: Outcome) -> None:
        self.turn.shadow_checkpoint = self.services.memory.attach(self.record, outcome.view.checkpoint)
        self.turn.shadow_tokens = self.size(outcome.view)
        self._shadow_summary = outcome.summary_tokens or 0

    def answered(self, view: View, reply: Json) -> None:
        """One round came back."""
        usage, reported = Usage.read(reply.get("usage")), prompt_size(reply)
        self.turn.scale = self.outgoing.rescaled(view, reported, self.turn.scale)
        self.turn.usage += usage
        self._last_output = usage.output
        self.services.metrics.spent("turn", usage)
        if self._first_round is None:
            self._first_round = usage
            self._measure(view, reported or self.size(view))

    def replied(self, content: list[Json], hidden: Hidden | None) -> None:
        self.turn.reply = self._add_piece(encode({"role": "assistant", "content": content}))
        self.turn.reply_key = reply_key(content)
        self.turn.hidden = self.services.memory.attach(self.record, hidden)

    async def charge_summary(self, usage: Usage) -> None:
        self.accepted = True
        self.turn.summary_usage += usage
        self.turn.summary_calls += 1
        if self.turn.status is not None:  # it was made in the background
            await self.save()

    async def end(self, status: int) -> None:
        if status == 200:
            self.services.credentials[self.incoming.credential] = True
        elif status in CREDENTIAL_REFUSED:
            self.services.credentials.pop(self.incoming.credential, None)
        self.accepted &= self._saved or status not in CREDENTIAL_REFUSED  # a turn that is in the store must end there
        self.turn.status = status
        self.turn.duration_ms = round(1000 * (time.perf_counter() - self.incoming.received), 1)
        self.services.metrics.turns.labels(status).inc()
        await self.save()

    async def save(self) -> None:
        if self.accepted:
            self._saved = True
            self._reckon()
            await self.services.memory.save(self.record)

    def _add_piece(self, body: bytes) -> bytes:
        self.record.pieces[id := digest(self.record.tenant.encode(), body)] = body
        return id

    def _measure(self, view: View, size: int) -> None:
        removed = view.history.tokens - view.tokens if view.checkpoint else 0
        self.turn.view_tokens = size
        self.turn.history_tokens = max(0, size + round(removed * self.turn.scale))

    def _reckon(self) -> None:
        turn, policy, first = self.turn, self.outgoing.policy, self._first_round
        summary_prices = self.services.settings.policy(policy.summary_model or turn.model)
        # The output of hidden rounds is ours to answer for. The last round's would have been paid anyway.
        spent = turn.usage + Usage(output=-self._last_output)
        turn.cost = cost(spent, policy) + cost(turn.summary_usage, summary_prices)
        if first:
            other = Supposition(self.outgoing, turn, self.previous, first, cold=self.cache_is_cold)
            turn.direct_cost = cost(other.without_proxy(), policy)
            differs = turn.shadow_checkpoint != turn.checkpoint or self.outgoing.withholds_markers
            if turn.shadow_tokens is not None and differs:
                turn.cost = cost(other.shadow_turn(), policy)
                turn.cost += cost(other.shadow_summary(self._shadow_summary), summary_prices)


def _log(session: str, done: Compaction) -> None:
    what = f"{'shadow ' * done.shadow}{done.trigger} compaction ({done.stages})"
    gain = f"{done.pre_tokens:,} → {done.post_tokens:,} tokens in {done.duration_ms:,.0f} ms"
    fields = {"event": "compaction", "session": session, **asdict(done)}
    fields |= {"checkpoint": done.checkpoint.hex(), "stages": done.stages.split(",")}
    del fields["at"]  # the line has its own time
    log.info("Session %s: %s, %s", session, what, gain, extra={"fields": fields})


def _continued_session(previous: Turn | None, history: History) -> str | None:
    """The same opening again, after it was answered, starts a new conversation."""
    if previous is None or (previous.reply and all(traits.role != "assistant" for traits in history.traits)):
        return None
    return previous.session


def _is_side_request(incoming: Incoming, history: History) -> bool:
    """Claude Code forks the history for suggestions and summaries, and marks the cache only up to the fork."""
    if kind := incoming.header("x-claude-code-request-class"):
        return kind in ("auxiliary", "compaction")
    recent = [history[at] for at in range(max(0, len(history) - 4), len(history))]
    marked = [at for at, message in enumerate(recent) if message.traits.marked]
    forked = bool(marked) and marked[-1] <= rounds.last_round(recent) < len(recent)
    return forked and bool(incoming.header("x-claude-code-session-id"))
