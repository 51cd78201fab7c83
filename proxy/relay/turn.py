"""One turn, from top to bottom: find its view, compact it, call upstream, answer our own tools, record, reply."""

import asyncio
import logging
from dataclasses import replace

from proxy.compaction.checkpoint import Hidden, Trigger
from proxy.compaction.draft import Draft
from proxy.messages import errors
from proxy.messages.blocks import is_own, resendable, text_block
from proxy.messages.codec import Json
from proxy.messages.errors import ApiError, ErrorReply
from proxy.messages.message import Message
from proxy.messages.request import Request
from proxy.relay.compactor import Compactor
from proxy.relay.faults import log_fault
from proxy.relay.ledger import Ledger
from proxy.relay.memory import Known
from proxy.relay.outgoing import Outgoing
from proxy.relay.passing import pass_on
from proxy.relay.services import Services
from proxy.relay.splice import Splice
from proxy.relay.upstream import readable
from proxy.relay.wire import Client, Incoming
from proxy.store.files import write_files
from proxy.tools import compact, recall
from proxy.tools.answer import with_note

log = logging.getLogger(__name__)

INLINE_BYTES = 512_000  # a larger body is read in a thread, so that live streams keep their pace
CLIENT_LEFT = 499
LATER_ROUND_PAUSES = (0.5, 1.5)  # an SDK retries a failed request, but not a stream that it has begun to read
LEAST_PAGE_CHARS = 500
LAST_ROUND = "That was the last use of these tools that this reply allows. Go on with what you have."
STOPPED = "[compact-proxy stopped this reply after {} rounds of recalling history. Send any message to go on.]"


async def create_message(services: Services, incoming: Incoming, client: Client) -> None:
    request = await _parse(incoming)
    if request.thread == "create":
        raise ApiError(400, "threads hide the history, so send all of it each time", "thread_unsupported_request")
    if request.thread:
        await pass_on(services, "POST", incoming.target, incoming.headers, incoming.wire, client)
    else:
        await _Turn(services, incoming, request, await services.memory.find(request.history), client).run()


async def count_tokens(services: Services, incoming: Incoming, client: Client) -> None:
    request = await _parse(incoming)
    body = incoming.body
    if not request.thread:
        turn = _Turn(services, incoming, request, await services.memory.find(request.history), client)
        body = turn.outgoing.body(await turn.compactor.preview(turn.view) if turn.edits else turn.view)
    await pass_on(services, "POST", incoming.target, *incoming.sent_as(body), client)


async def _parse(incoming: Incoming) -> Request:
    if len(incoming.body) <= INLINE_BYTES:
        return Request(incoming.tenant, incoming.body)
    return await asyncio.to_thread(Request, incoming.tenant, incoming.body)


class _Turn:
    def __init__(self, services: Services, incoming: Incoming, request: Request, known: Known, client: Client) -> None:
        self.services, self.incoming, self.request, self.known = services, incoming, request, known
        self.policy = services.settings.policy(request.options.model)
        # Without new edits, earlier checkpoints still apply: the thinking made under them is bound to them.
        switched_on = incoming.mode != "off" and not services.settings.shadow
        self.edits = switched_on and not request.repeats_earlier
        self.outgoing = Outgoing(request, self.policy, edits=switched_on)
        self.ledger = Ledger(services, incoming, self.outgoing, known.turn)
        self.compactor = Compactor(self.ledger)
        self.splice = Splice(client, self.ledger.headers)
        self.view = known.view
        self._saved = known.turn.checkpoint if known.turn else None

    async def run(self) -> None:
        try:
            if self.edits:
                self.view = await self.compactor.prepare(self.view)
            elif self.services.settings.shadow:
                await self.compactor.shadow(self.view, self.known.shadow)
            refusal = await self._converse()
        except asyncio.CancelledError:
            await self.ledger.end(CLIENT_LEFT)
            raise
        except Exception as error:
            log_fault("A turn failed", error)
            refusal = ErrorReply.of(ApiError(500, f"this turn failed with {type(error).__name__}; the log says where"))
        # Recorded before the reply ends: a client that has it all may send the next turn to any replica.
        if refusal:
            status = 502 if refusal.status == 200 else refusal.status
            log.warning("Session %s: a turn failed with status %d", self.ledger.turn.session, status)
            await self.ledger.end(status)
            await self.splice.refuse(refusal)
        else:
            await self.ledger.end(200)
            await self.splice.finish()
            if self.edits:
                self.compactor.look_ahead(self.view)

    async def _converse(self) -> ErrorReply | None:
        """Call upstream until it has something for the client."""
        turn, cap = self.ledger.turn, self.policy.hidden_rounds
        while not isinstance(reply := await self._round(), ErrorReply):
            content, own = reply["content"], self._own_names()
            calls = [block for block in content if is_own(block, own)]
            visible = [block for block in content if not is_own(block, own)]
            beside = any(block["type"] == "tool_use" for block in visible)
            whole = reply.get("stop_reason") in ("tool_use", "end_turn")  # else the calls were cut off
            if not (calls and whole) or turn.hidden_rounds == cap:
                if calls and whole and not beside:
                    await self.splice.close_with(STOPPED.format(cap))
                    visible.append(text_block(STOPPED.format(cap)))
                self._replied(visible, [], altered=bool(calls))
                return None
            turn.hidden_rounds += 1
            results = await asyncio.to_thread(self._answer, calls)
            if beside:
                self._replied(content, results, altered=True)
                return None
            asked = Message.make("assistant", resendable(content))
            self.view = self.view.extended([asked, Message.make("user", results)])
            if self.edits:
                self.view = await self.compactor.prepare(self.view)
        return reply

    async def _round(self) -> Json | ErrorReply:
        """One answer from upstream. A call can be made again only while the client has seen nothing of it."""
        pauses = list(LATER_ROUND_PAUSES) if self.view.under_way else []
        tried: set[Trigger] = set()
        while isinstance(reply := await self._call(), ErrorReply) and not self.splice.midway:
            if reply.transient and pauses:
                await asyncio.sleep(pauses.pop(0))
            elif not await self._recover(reply, tried):
                break
        return reply

    async def _call(self) -> Json | ErrorReply:
        self.ledger.sends(self.view)
        await self._archive()
        headers, body = self.incoming.sent_as(self.outgoing.body(self.view))
        self.ledger.calls_upstream()
        try:
            async with self.services.upstream.call("POST", self.incoming.target, readable(headers), body) as response:
                self.ledger.turn.request_id = response.headers.get("request-id")
                if response.status_code == 200:
                    self.ledger.accepted = True
                    await self._archive()
                reply = await self.splice.take(response, self._own_names())
        except ApiError as error:
            return ErrorReply.of(error)
        if not isinstance(reply, ErrorReply):
            self.ledger.answered(self.view, reply)
        return reply

    async def _recover(self, refusal: ErrorReply, tried: set[Trigger]) -> bool:
        """Two refusals can be mended, once each. True if there is a new view to try."""
        trigger: Trigger
        if overflow := errors.overflow(refusal.status, refusal.body):
            self.ledger.overflowed(self.view, overflow)
            trigger = "reactive"
        elif errors.stale_thinking(refusal.body) and not self.request.wants_binding_errors:
            trigger = "thinking"
        else:
            return False
        refused = self.view
        if self.edits and trigger not in tried:
            tried.add(trigger)
            limits = replace(self.compactor.limits(trigger), too_many_bytes=refusal.status == 413)
            self.view = await self.compactor.compact(refused, limits)
        return self.view is not refused

    def _answer(self, calls: list[Json]) -> list[Json]:
        draft = Draft(self.view, self.compactor.limits("tool"))
        # A batch's pages cannot be cut until they are seen, so they have to fit even at a token a character.
        page_chars = int(min(self.policy.recall_page_chars, max(draft.target / len(calls), LEAST_PAGE_CHARS)))
        results = [
            recall.recall(call, self.view.history, page_chars)
            if call["name"] == recall.NAME
            else compact.acknowledge(call, draft, allowed=self.edits)
            for call in calls
        ]
        if self.ledger.turn.hidden_rounds == self.policy.hidden_rounds:
            results[-1] = with_note(results[-1], LAST_ROUND)
        return results

    def _replied(self, last: list[Json], owed: list[Json], *, altered: bool) -> None:
        hidden = None
        if altered or self.view.under_way:
            last = resendable(last)
            hidden = Hidden(self.view.under_way, Message.make("assistant", last) if last else None, owed)
        self.ledger.replied(self.splice.content, hidden)

    async def _archive(self) -> None:
        """The history is stored before a view that drops any of it is answered."""
        if not self.ledger.accepted or self.ledger.turn.checkpoint == self._saved:
            return
        self._saved = self.ledger.turn.checkpoint
        await self.ledger.save()
        if self.compactor.folder and self.ledger.record.compactions:
            try:
                await asyncio.to_thread(write_files, self.compactor.folder, self.request.history)
            except OSError as error:
                log.error("The archive's files could not be written: %s", error)

    def _own_names(self) -> set[str]:
        return {tool["name"] for tool in self.outgoing.own_tools(self.view)}
