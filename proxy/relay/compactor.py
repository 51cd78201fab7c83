"""Runs the pipeline for a turn: picks the trigger, works off the event loop, and fetches what the stages cannot."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from proxy.compaction import pipeline
from proxy.compaction.checkpoint import Checkpoint, Summary, Trigger
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.pipeline import Outcome
from proxy.compaction.summary_call import Plan, covered, summary_key
from proxy.compaction.view import View
from proxy.relay.choices import summary_calls, with_trigger
from proxy.relay.faults import log_fault
from proxy.relay.ledger import Ledger
from proxy.relay.summariser import Order
from proxy.settings import BadSettings
from proxy.store import files

log = logging.getLogger(__name__)

STAGES_SECONDS = 60  # many times what the largest body takes
PREPARED_WITHIN = 200  # messages


class Compactor:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.services, self.outgoing = ledger, ledger.services, ledger.outgoing
        files_dir = self.services.settings.files_dir
        self.folder = files.folder(files_dir, ledger.turn.session_key) if files_dir else None
        self._patience = self.outgoing.policy.summary_timeout  # for all of this turn's summaries together

    def limits(self, trigger: Trigger = "auto") -> Limits:
        limits = self.outgoing.limits(self.ledger.turn.scale, self.ledger.turn.window, self.ledger.output_room)
        return replace(limits, trigger=trigger, folder=str(self.folder) if self.folder else None)

    async def prepare(self, view: View) -> View:
        """The view, compacted if anything calls for it."""
        return await self.compact(view, self._limits_for(view))

    async def compact(self, view: View, limits: Limits) -> View:
        started = time.perf_counter()
        outcome = await self._run(view, limits, summarises=True)
        self.ledger.compacted(view, outcome, started)
        return outcome.view

    async def preview(self, view: View) -> View:
        """What `prepare` would send, with nothing stored and no model called."""
        return (await self._run(view, self._limits_for(view), summarises=False)).view

    async def shadow(self, view: View, checkpoint: Checkpoint | None) -> None:
        """Shadow checkpoints are a line of their own, which never goes upstream."""
        started, view = time.perf_counter(), View.of(view.history, checkpoint) if checkpoint else view
        outcome = await self._run(view, self._limits_for(view), summarises=False)
        if outcome.summary_tokens:
            # A blank of the summary's size, so that later turns are sized and timed as they would have been.
            blank = Summary(covered(view), "(shadow) " * (outcome.summary_tokens // 6))
            summarised = await self._run(view, replace(self._limits_for(view), summary=blank), summarises=False)
            outcome = replace(summarised, summary_tokens=outcome.summary_tokens // 2)
        self.ledger.compacted(view, outcome, started, shadow=True)
        self.ledger.shadowed(outcome)

    def look_ahead(self, view: View) -> None:
        """While the cache is warm, make the summary that the next compaction will want."""

        async def prepare_summary() -> None:
            with self._guarded():
                limits = self.limits()
                near = limits.policy.summary and pipeline.nears_budget(Draft(view, limits))
                if near and (tokens := await asyncio.to_thread(pipeline.foresee, view, limits)):
                    await self.services.summariser.summarise(self._order(view, limits, tokens))

        self.services.spawn(prepare_summary())

    def _limits_for(self, view: View) -> Limits:
        incoming, plain = self.ledger.incoming, self.limits()
        focus = incoming.header("x-compact-focus") if incoming.mode == "now" else None
        with self._guarded():
            return with_trigger(view, plain, cold=self.ledger.cache_is_cold, manual_focus=focus)
        return plain

    async def _run(self, view: View, limits: Limits, *, summarises: bool) -> Outcome:
        outcome = Outcome(view, [], None)
        with self._guarded():
            if pipeline.due(Draft(view, limits)):
                limits = replace(limits, pinned=await asyncio.to_thread(self._pinned))
                outcome = await _compacted(view, limits)
                wanted = outcome.summary_tokens if summarises else None
                if wanted and (summary := await self._summary_in_time(view, limits, wanted)):
                    outcome = await _compacted(view, replace(limits, summary=summary))
        for fault in outcome.faults:
            self._report(fault)
        return outcome

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._report(error)

    def _report(self, fault: Exception) -> None:
        log_fault("A stage failed, and the turn goes on without it", fault)
        self.services.metrics.stage_errors.inc()

    def _pinned(self) -> str:
        try:
            return self.services.settings.pinned()
        except BadSettings as error:
            log.warning("This carry-over lacks the pinned file: %s", error)
            return self.services.settings.pinned_text

    async def _summary_in_time(self, view: View, limits: Limits, tokens: int) -> Summary | None:
        """A turn can want several, and clients give up after 300 s of silence."""
        summary, started = None, time.perf_counter()
        if self._patience > 0:
            with suppress(TimeoutError):
                summary = await asyncio.wait_for(self._summary(view, limits, tokens), self._patience)
        self._patience -= time.perf_counter() - started
        return summary

    async def _summary(self, view: View, limits: Limits, tokens: int) -> Summary | None:
        summariser, history = self.services.summariser, view.history
        if limits.trigger in ("auto", "idle"):
            earlier = view.checkpoint.summary.depth if view.checkpoint and view.checkpoint.summary else 0
            since = max(earlier, view.checkpoint.depth if view.checkpoint else 0, len(history) - PREPARED_WITHIN)
            keys = [summary_key(history, depth, limits) for depth in range(len(history), since, -1)]
            if prepared := await summariser.prepared(keys):
                return prepared
        return await summariser.summarise(self._order(view, limits, tokens))

    def _order(self, view: View, limits: Limits, tokens: int) -> Order:
        ledger, plan = self.ledger, Plan(view, limits, tokens)
        model = limits.policy.summary_model or ledger.turn.model
        cold = ledger.cache_is_cold and ledger.turn.status is None  # a turn that has ended has warmed it
        forms = summary_calls(plan, self.outgoing, self.services.settings.policy(model), cold=cold)
        return Order(plan, forms, ledger.incoming, ledger.turn.session_key, model, ledger.charge_summary)


async def _compacted(view: View, limits: Limits) -> Outcome:
    return await asyncio.wait_for(asyncio.to_thread(pipeline.compact, view, limits), STAGES_SECONDS)
