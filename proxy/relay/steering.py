"""A session's pins and its request to compact, as a turn sees them. The store may fail, and the turn goes on."""

from dataclasses import replace
from functools import partial

from cachetools import LRUCache

from proxy.messages.request import Request
from proxy.planner.facts import Facts, RequestOptions
from proxy.planner.memory import Owner
from proxy.planner.record import Turn
from proxy.relay.buffered_store import BufferedStore
from proxy.store import steering
from proxy.store.database import Database
from proxy.store.steering import CompactRequest, Steering

REQUESTS_HELD = 1_000


class Steerer:
    def __init__(self, database: Database, store: BufferedStore) -> None:
        self._database, self._store = database, store
        self._served = LRUCache[str, bool](REQUESTS_HELD)  # requests that the store may have failed to close

    async def read(self, key: bytes, request: Request, options: RequestOptions, previous: Turn | None) -> Steering:
        """The session's pins, and its request to compact if this turn may serve it."""
        has_reply = any(traits.role == "assistant" for traits in request.history.traits[:-1])
        if not has_reply and options.claude_code and not request.prefix.tool_names:  # it asks for a title, or the like
            return Steering()
        found = await self._store.read(partial(steering.read, self._database, key, previous))
        memory = self._store.memory  # it has the pins as last read, for a cut during an outage
        if found is None:
            return Steering(memory.get("pins", key) or ())
        if found.pins or memory.get("pins", key):
            memory.put("pins", key, found.pins, Owner(key))
        waits = options.side or options.off or options.focus is not None or request.repeats_earlier or not has_reply
        return replace(found, request=None) if waits else found

    def apply(self, request: CompactRequest | None, facts: Facts) -> Facts:
        """Applies a pending request to compact, unless an earlier turn has made its summary."""
        if request is None or request.id in self._served:
            return facts
        if (checkpoint := facts.known.view.checkpoint) and checkpoint.id == request.checkpoint:
            return facts
        return replace(facts, options=replace(facts.options, focus=request.focus))

    async def settle(self, request: CompactRequest, turn: Turn) -> None:
        """Closes a request to compact once a turn is answered. A client may go back to before a turn that failed."""
        if turn.status == 200 and not _could_not_cut(turn):
            self._served[request.id] = True
            change = partial(steering.close_request, self._database, turn.session_key, request.id)
        elif turn.checkpoint and "summary" in turn.stages:
            change = partial(steering.note_checkpoint, self._database, turn.session_key, request.id, turn.checkpoint)
        else:
            return
        if not self._store.trouble:  # else a later turn finds the request, and closes it
            await self._store.write(change)


def _could_not_cut(turn: Turn) -> bool:
    """Did the turn have nothing old enough to cut, or did upstream allow no edits?

    A summary that failed does not count, since trying it again on every turn would hold up each of them.
    """
    untouched = turn.stages in ("", "spill") and not turn.summary_calls
    return untouched and turn.decision is not None and turn.decision.reason in ("client asked", "edits off")
