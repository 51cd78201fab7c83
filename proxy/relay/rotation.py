"""Warns, once, that tokens which rotate split a person's data, since each new one is a new tenant."""

import logging

from cachetools import LRUCache

from proxy.messages.codec import Json, digest
from proxy.messages.fingerprint import echoed
from proxy.planner.facts import Facts
from proxy.planner.record import Turn
from proxy.relay.wire import Incoming

log = logging.getLogger(__name__)

ADVICE = (
    "%s. With tenant_by = credential each token is a new tenant: the conversation is compacted afresh, misses the "
    "cache, and cannot read its earlier session. Start the proxy with --tenant-by single, or --tenant-by header"
)


class Rotation:
    def __init__(self, tenant_by: str) -> None:
        self._watching = tenant_by == "credential"
        self._credentials = LRUCache[tuple[int, bytes], str](10_000)  # by a reply's place in its history, and its hash

    def answered(self, incoming: Incoming, facts: Facts, turn: Turn, reply: list[Json]) -> None:
        if not self._watching:
            return
        if incoming.route.tokens_rotate:
            self._warn("The tokens of this cloud rotate, by default every hour")
        elif facts.known.turn is None and self._last_answered(facts) not in (None, incoming.credential):
            self._warn(f"Session {turn.session} goes on from a reply to another credential, so its token has rotated")
        self._credentials[len(facts.request.history), digest(echoed(reply))] = incoming.credential

    def _last_answered(self, facts: Facts) -> str | None:
        history = facts.request.history
        at = max((at for at, traits in enumerate(history.traits) if traits.role == "assistant"), default=0)
        return self._credentials.get((at, digest(echoed(history.reply(at)))))

    def _warn(self, why: str) -> None:
        self._watching = False
        log.warning(ADVICE, why)
