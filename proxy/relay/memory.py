"""The store, as a turn sees it: it never fails and is never waited on for long.

Recent turns and checkpoints are also held here, so that a conversation keeps its view through an outage.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import msgspec
from cachetools import LRUCache

from proxy.compaction.checkpoint import Checkpoint, Hidden, dump, load
from proxy.compaction.view import View
from proxy.messages.codec import digest
from proxy.messages.history import History
from proxy.relay.metrics import Metrics
from proxy.store.archive import Archive
from proxy.store.database import StoreError
from proxy.store.records import Record, Turn

T = TypeVar("T")
Piece = TypeVar("Piece", Checkpoint, Hidden)

log = logging.getLogger(__name__)

THREADS = 4
PATIENCE = 5.0  # seconds
PATIENCE_TO_PROBE = 0.8
PATIENCE_WHEN_DOWN = 0.25
TOKENS_A_SECOND = 2e6  # a long history takes longer to write, and that is no outage
TURNS_HELD = 20_000
PIECE_BYTES_HELD = 16 << 20


@dataclass(frozen=True)
class Known:
    """What earlier turns say about a history."""

    turn: Turn | None
    view: View
    shadow: Checkpoint | None = None


class Memory:
    def __init__(self, archive: Archive, metrics: Metrics) -> None:
        self.archive, self._metrics = archive, metrics
        self.trouble: str | None = None
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._waiting = 0
        # By link, the newest turn there; by link and reply key, the turn that made that reply.
        self._turns = LRUCache[bytes, Turn](TURNS_HELD)
        self._pieces = LRUCache[bytes, tuple[Checkpoint | Hidden, int]](PIECE_BYTES_HELD, lambda held: held[1])
        metrics.store_up.set_function(lambda: self.trouble is None)

    async def recall(self, history: History) -> Known:
        """The view that this history was last shown as, with any hidden rounds of the last reply put back."""
        turn = self._recent_turn(history)
        newest = (
            turn and _made_reply(turn, history) and all(t.role != "assistant" for t in history.traits[turn.depth + 1 :])
        )
        if not newest:  # another replica, or this one before a restart, may know more
            stored = await self.ask(lambda: self.archive.continued_turn(history))
            turn = max(
                filter(None, (turn, stored)), key=lambda t: (t.depth, _made_reply(t, history), t.at), default=None
            )
        if turn is None:
            return Known(None, View.of(history))
        view = View.of(history, await self._piece(turn.checkpoint, Checkpoint))
        if _made_reply(turn, history) and (hidden := await self._piece(turn.hidden, Hidden)):
            view = view.restored(turn.depth, hidden)
        return Known(turn, view, await self._piece(turn.shadow_checkpoint, Checkpoint))

    def attach(self, record: Record, piece: Checkpoint | Hidden | None) -> bytes | None:
        """Have it saved with the record. Returns its id."""
        if piece is None:
            return None
        body = piece.body if isinstance(piece, Checkpoint) else dump(piece)
        id = piece.id if isinstance(piece, Checkpoint) else digest(record.turn.link, body)
        record.pieces[id] = body
        self._hold(id, piece, len(body))
        return id

    async def save(self, record: Record) -> None:
        turn = msgspec.structs.replace(record.turn)
        if turn.at >= self._turns.get(turn.link, turn).at:
            self._turns[turn.link] = turn
        if turn.reply_key:
            self._turns[turn.link + turn.reply_key] = turn
        # A copy: the turn goes on while a thread writes.
        copy = replace(record, turn=turn, pieces=dict(record.pieces), compactions=list(record.compactions))
        await self.ask(
            lambda: self.archive.record(copy), writes=True, patience=PATIENCE + turn.history_tokens / TOKENS_A_SECOND
        )

    def forget(self, session_keys: Collection[bytes]) -> None:
        for key, turn in [(key, turn) for key, turn in self._turns.items() if turn.session_key in session_keys]:
            del self._turns[key]
            for piece in (turn.checkpoint, turn.shadow_checkpoint, turn.hidden):
                self._pieces.pop(piece or b"", None)

    async def ask(self, work: Callable[[], T], *, writes: bool = False, patience: float = PATIENCE) -> T | None:
        """Run it in a thread. None if the store fails or takes too long; a write that is late still lands."""
        if self.trouble and self._waiting >= THREADS:
            self._metrics.store_errors.inc()
            return None
        self._waiting += 1
        future = asyncio.get_running_loop().run_in_executor(self._threads, work)
        future.add_done_callback(lambda done: self._ended(done.exception(), writes))
        await asyncio.wait([future], timeout=PATIENCE_WHEN_DOWN if self.trouble else patience)
        if not future.done():
            self._fail(self.trouble or "the store is not answering")
        return future.result() if future.done() and not future.exception() else None

    async def probe(self) -> None:
        """Bring `trouble` up to date, quickly enough for a readiness check."""
        await self.ask(self.archive.probe, writes=True, patience=PATIENCE_TO_PROBE)

    def close(self) -> None:
        self._threads.shutdown()

    def _ended(self, error: BaseException | None, writes: bool) -> None:
        self._waiting -= 1
        if error:
            self._fail(str(error) if isinstance(error, StoreError) else f"the store failed: {type(error).__name__}")
        elif writes and self.trouble:
            self.trouble = None
            log.info("The store is back, and catches up from each conversation's next turn")

    def _fail(self, trouble: str) -> None:
        self._metrics.store_errors.inc()
        if trouble != self.trouble:
            log.error("Turns go on unrecorded: %s", trouble)
        self.trouble = trouble

    def _recent_turn(self, history: History) -> Turn | None:
        for link in reversed(history.links):
            if link in self._turns:
                newest = self._turns[link]
                return self._turns.get(link + (history.reply_key(newest.depth) or b""), newest)
        return None

    async def _piece(self, id: bytes | None, kind: type[Piece]) -> Piece | None:
        if id is None:
            return None
        if id in self._pieces and isinstance(piece := self._pieces[id][0], kind):
            return piece
        if (body := await self.ask(lambda: self.archive.piece(id))) is None:
            return None
        self._hold(id, loaded := load(body, kind), len(body))
        return loaded

    def _hold(self, id: bytes, piece: Checkpoint | Hidden, size: int) -> None:
        if size <= PIECE_BYTES_HELD:
            self._pieces[id] = piece, size


def _made_reply(turn: Turn, history: History) -> bool:
    """Call ids settle it, where the reply has any."""
    key = history.reply_key(turn.depth)
    return bool(key and turn.reply_key and key[:8] == turn.reply_key[:8])
