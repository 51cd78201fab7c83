"""Writes what the planner recorded of a turn to the store, the log and the metrics, at the moments that matter."""

import secrets
import time

import httpx
from msgspec.structs import replace

from proxy.messages.codec import Json, decode, digest, encode
from proxy.messages.errors import CREDENTIAL_REFUSED
from proxy.messages.request import Request
from proxy.planner.record import Envelope
from proxy.planner.turn import Planner
from proxy.relay.log_lines import log_compaction, log_decision, log_fallback, log_fault
from proxy.relay.metrics import COSTS
from proxy.relay.routes import HEADER_FIELDS
from proxy.relay.services import Services
from proxy.relay.tracing import describe_turn, trace_id
from proxy.relay.upstream import origin_of
from proxy.relay.wire import Incoming
from proxy.store.records import Record, session_key

KEY_REFUSED = (*CREDENTIAL_REFUSED, 402)  # a key with no credit could fill the store for nothing, too
# What a credential may store between two 200s, since any error can last: some say "no credit" with a 400.
ALLOWANCE_BYTES = 4 << 20
LEAST_TURN_BYTES = ALLOWANCE_BYTES // 32  # so that small turns use it up too
ENVELOPE_HEADERS = (b"anthropic-beta", b"anthropic-workspace-id", b"anthropic-user-profile-id")
ENVELOPE_FIELDS = ["inference_geo", "billing_policy", "service_tier", *HEADER_FIELDS]
ENVELOPE_FIELDS += ["thinking", "max_tokens", "context_management"]


class Recorder:
    def __init__(self, services: Services, incoming: Incoming, planner: Planner, session: str) -> None:
        self._services, self._incoming, self._planner, self._store = services, incoming, planner, services.store
        request, previous = planner.facts.request, planner.facts.known.turn
        self.turn = turn = planner.record
        turn.id, turn.session = f"turn_{secrets.token_hex(8)}", session
        turn.session_key, turn.trace_id = session_key(incoming.tenant, session), trace_id()
        self._record = Record(incoming.session[1], turn, request.history)
        turn.preamble = self._add_piece(request.prefix_json)  # no other field: some hold credentials
        self._store.under_way[turn.id] = self._record
        self._answered = False  # upstream has taken the credential in this very turn
        self._archived = previous.checkpoint if previous else None  # the checkpoint whose history is in the store
        self._saved = self._sent = False
        self._own_calls = 0  # the summaries and pings that have been recorded
        self._counted = dict.fromkeys(COSTS, 0.0)  # what the metrics have been told

    def headers(self) -> dict[str, str]:
        """What the client is told about its turn."""
        return {
            "x-compact-session": self.turn.session,
            "x-compact-stages": self.turn.stages,
            "x-compact-thinking": "dropped" if "thinking" in self.turn.stages else "",
            "x-compact-fallback": self.turn.fallback or "",
        }

    async def sending(self) -> None:
        self._store.attach(self._record, self._planner.view.checkpoint)
        self._report()
        await self._archive()
        if not self._sent:
            self._sent = True
            self._services.metrics.added_seconds.observe(time.perf_counter() - self._incoming.received)

    async def responded(self, response: httpx.Response) -> None:
        self.turn.request_id = response.headers.get(self._incoming.route.request_id_header)
        if response.status_code == 200:
            self._answered = True
            self._services.credentials[self._incoming.credential] = ALLOWANCE_BYTES
            await self._archive()

    def replied(self, content: list[Json]) -> None:
        self.turn.reply = self._add_piece(encode({"role": "assistant", "content": content}))
        self.turn.replied(self._record.history, content)
        self.turn.hidden = self._store.attach(self._record, self._planner.hidden)

    async def charged(self) -> None:
        """Records what calls of our own have cost, if there are new ones. They may end after the turn."""
        calls = self.turn.summary_calls + self.turn.pings
        if calls == self._own_calls:
            return
        self._own_calls, self._answered = calls, True
        if self.turn.status is not None:
            self._count_costs()
            await self._save()

    async def was_erased(self) -> bool:
        """Has any process erased the turn's session or user since the turn began?"""
        return await self._store.was_erased(self._record)

    async def end(self, status: int) -> None:
        try:
            self._conclude(status)
        finally:  # a fault in the metrics or the log must not stop the archive
            await self._save()
            self._store.under_way.pop(self.turn.id, None)

    def _conclude(self, status: int) -> None:
        services, turn = self._services, self.turn
        turn.status, turn.duration_ms = status, round(1000 * (time.perf_counter() - self._incoming.received), 1)
        # Keys that were never good are not remembered, or they could crowd out those that were.
        if status in KEY_REFUSED and (self._accepted or self._incoming.credential in services.credentials):
            services.credentials[self._incoming.credential] = 0
        turn.shadow_checkpoint = self._store.attach(self._record, self._planner.shadow_checkpoint)
        if turn.cached:  # a failed turn still has its parent's, and must not keep the parent's envelope
            # `context_management` can hold instructions, and --no-archive stores no text.
            can_audit = status == 200 and turn.checkpoint and services.settings.archive
            request = self._planner.facts.request
            sent = _envelope(services.upstream.base_url, self._incoming, request) if can_audit else None
            turn.cached = replace(turn.cached, envelope=sent)
        services.metrics.turns.labels(status).inc()
        services.metrics.spent("turn", turn.usage)
        self._count_costs()
        self._report()
        if turn.decision:
            log_decision(turn.session, turn.decision)
        if turn.fallback and status == 200:
            services.metrics.fallbacks.labels(turn.fallback).inc()
            log_fallback(turn.session, turn.fallback)
        describe_turn(turn)

    def _count_costs(self) -> None:
        shadow = str(self.turn.shadow_tokens is not None).lower()
        for name, counted in self._counted.items():
            self._counted[name] = cost = max(counted, getattr(self.turn, name) or 0)
            self._services.metrics.costs[name].labels(shadow).inc(cost - counted)

    @property
    def _accepted(self) -> bool:
        """May the turn be stored? Not for a credential that upstream never accepted, or has refused since."""
        return self._answered or self._saved or self._allowance() > 0  # a turn that is in the store must end there

    def _allowance(self) -> int:
        if (previous := self._planner.facts.known.turn) is None:
            return 0
        # After a restart the earlier turn is all that there is to go by, unless the tenant has many credentials.
        was_good = self._incoming.credential == self._incoming.tenant and previous.status not in KEY_REFUSED
        return self._services.credentials.get(self._incoming.credential, ALLOWANCE_BYTES if was_good else 0)

    def _new_bytes(self) -> int:
        """About what this turn adds to the store. In another session, or after drift, it may be the whole history."""
        previous, history = self._planner.facts.known.turn, self._record.history
        grew = previous and previous.session_key == self.turn.session_key and previous.link in history.links
        added = [*history.raws[previous.depth if previous and grew else 0 :], *self._record.pieces.values()]
        return max(LEAST_TURN_BYTES, sum(map(len, added)))

    async def _archive(self) -> None:
        """Stores the history before a view that drops any of it is answered."""
        files, folder = self._services.files, self._planner.facts.folder
        if not self._accepted or (self.turn.checkpoint == self._archived and folder not in files.unwritten):
            return
        self._archived = self.turn.checkpoint
        if await self._save() and folder and (self._record.compactions or folder in files.unwritten):
            await files.write(folder, self._planner.view.history)

    async def _save(self) -> bool:
        if not self._accepted:
            return False
        if not (self._answered or self._saved):
            self._services.credentials[self._incoming.credential] = self._allowance() - self._new_bytes()
        self._saved = True
        return await self._store.save(self._record)

    def _report(self) -> None:
        """Logs and counts the compactions and faults that are new."""
        metrics = self._services.metrics
        for compaction in self._planner.cutter.compactions[len(self._record.compactions) :]:
            self._record.compactions.append(compaction)
            log_compaction(self.turn.session, compaction)
            self._services.tracing.cut(compaction)
            for stage in [] if compaction.shadow else compaction.stages.split(","):
                metrics.stages.labels(stage).inc()
        while self._planner.cutter.faults:
            log_fault("A stage failed, and the turn goes on without it", self._planner.cutter.faults.pop())
            metrics.stage_errors.inc()

    def _add_piece(self, body: bytes) -> bytes:
        self._record.pieces[id := digest(self.turn.tenant.encode(), body)] = body
        return id


def _envelope(base_url: str, incoming: Incoming, request: Request) -> Envelope:
    """What is recorded of a request beside its prompt. It is a fixed list, since other fields can hold credentials."""
    headers = {
        name.decode(): b",".join(values).decode(errors="replace")
        for name in ENVELOPE_HEADERS
        if (values := [value for each, value in incoming.headers if each == name])
    }
    fields = decode(encode({name: request.fields[name] for name in ENVELOPE_FIELDS if name in request.fields}))
    if effort := (request.parameters.output_config or {}).get("effort"):
        fields["output_config"] = {"effort": effort}
    return Envelope(origin_of(base_url), incoming.route.target.partition("?")[0], headers, fields)
