"""What the log says of a turn. No line holds a conversation's text or a credential."""

import logging
import traceback
from dataclasses import asdict

import msgspec

from proxy.planner.record import Compaction, Decision, Fallback

log = logging.getLogger(__name__)

SENT = {
    "no-markers": "without the proxy's cache markers",
    "no-tools": "without the proxy's tools",
    "history": "with the history as it came",
}


def log_fault(what: str, error: Exception) -> None:
    """Logs only the error's type and place, since its own text may quote the conversation."""
    log.error("%s (%s)\n%s", what, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))


def log_compaction(session: str, done: Compaction) -> None:
    what = f"{'shadow ' if done.shadow else ''}{done.trigger} compaction ({done.stages})"
    gain = f"{done.pre_tokens:,} → {done.post_tokens:,} tokens in {done.duration_ms:,.0f} ms"
    fields = {"event": "compaction", "session": session, **asdict(done)}
    fields |= {"checkpoint": done.checkpoint.hex(), "stages": done.stages.split(",")}
    del fields["at"]  # the line has its own time
    log.info("Session %s: %s, %s", session, what, gain, extra={"fields": fields})


def log_decision(session: str, decision: Decision) -> None:
    verdict = f"{'cut' if decision.cuts else 'no cut'} ({decision.reason})"
    numbers = f"{decision.size:,} of {decision.limit:,} tokens, rent paid {decision.rent:,}, price {decision.price:,}"
    fields = {"event": "decision", "session": session, **msgspec.structs.asdict(decision)}
    log.info("Session %s: %s; %s", session, verdict, numbers, extra={"fields": fields})


def log_fallback(session: str, fallback: Fallback) -> None:
    fields = {"event": "fallback", "session": session, "fallback": fallback}
    message = "Session %s: fallback, since upstream has refused our edits. This turn went %s. Try `compact-proxy check`"
    log.warning(message, session, SENT[fallback], extra={"fields": fields})
