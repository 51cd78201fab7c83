"""The store, as a turn sees it: it never fails and is never waited on for long.

Recent turns and checkpoints are also held here, so that a conversation keeps its view through an outage. What the
store misses waits in a backlog, which is written when it is back.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from proxy.compaction.checkpoint import Checkpoint, Hidden, dump, load
from proxy.messages.codec import digest
from proxy.messages.history import History
from proxy.planner.drift.matching import Candidate, Match, best_match
from proxy.planner.drift.replies import Trail
from proxy.planner.known import Known, continued_turn, made_last_reply, unexplained
from proxy.planner.record import Turn
from proxy.relay.metrics import Metrics
from proxy.store.archive import Archive
from proxy.store.backlog import MESSAGE_BYTES, Backlog
from proxy.store.database import StoreError
from proxy.store.records import Record

T = TypeVar("T")
Piece = TypeVar("Piece", Checkpoint, Hidden)

log = logging.getLogger(__name__)

THREADS = 4
PATIENCE = 5.0  # seconds
PATIENCE_TO_PROBE = 0.8
PATIENCE_WHEN_DOWN = 0.25
RETRY_SECONDS = 1.0
TOKENS_A_SECOND = 2e6  # a long history takes longer to write, and that is no outage
TURNS_HELD = 20_000
PIECE_BYTES_HELD = 16 << 20
HISTORY_BYTES_HELD = 32 << 20
ROOM_WITH_NO_ARCHIVE = 4  # times as much of those two, since memory then has the only copy
LOOK_ALIKES = 8  # turns with one trail that are compared with a history


class _Sent(NamedTuple):
    history: History
    session_key: bytes
    size: int


class BufferedStore:
    def __init__(self, archive: Archive, metrics: Metrics) -> None:
        self.archive, self._metrics = archive, metrics
        self.trouble: str | None = None
        # Apart, so that writes that wait for a lock hold up no reads.
        self._readers, self._writers = ThreadPoolExecutor(THREADS, "read"), ThreadPoolExecutor(THREADS, "write")
        self._answers = True
        self._backlog = Backlog()
        self._probing: asyncio.Task[None] | None = None
        self._retrying: asyncio.TimerHandle | None = None
        # By link, the newest turn there; by link and reply key, the turn that made that reply.
        self._turns = LRUCache[bytes, Turn](TURNS_HELD)
        room = 1 if archive.keeps_text else ROOM_WITH_NO_ARCHIVE
        self._pieces = LRUCache[bytes, tuple[Checkpoint | Hidden, int]](room * PIECE_BYTES_HELD, lambda held: held[1])
        # For histories that drift: by trail, the newest turns; by id, a turn's history and whether it was continued.
        self._trails = LRUCache[bytes, dict[str, Turn]](TURNS_HELD, len)
        self._histories = LRUCache[str, _Sent](room * HISTORY_BYTES_HELD, lambda sent: sent.size)
        self._continued = LRUCache[str, bool](TURNS_HELD)
        self.under_way = WeakValueDictionary[str, Record]()  # by the turn's id, until its end has been saved

    async def find(self, history: History) -> Known:
        turn, match = self._recent_turn(history), None
        # Another replica, or this one before a restart, may know more.
        if not (turn and made_last_reply(history, turn)):
            stored = await self._ask(self._readers, partial(self.archive.continued_turn, history, turn))
            turn = continued_turn(history, [turn, stored])
        if not (turn and made_last_reply(history, turn)):
            match = await self._drifted_from(history, turn)
            turn = match.turn if match else turn
        if turn is None:
            return Known.after(history)
        checkpoint, hidden = await self._piece(turn.checkpoint, Checkpoint), await self._piece(turn.hidden, Hidden)
        shadow = await self._piece(turn.shadow_checkpoint, Checkpoint)
        if match:
            return Known.drifted(match, checkpoint, hidden, shadow)
        return Known.after(history, turn, checkpoint, hidden, shadow)

    def attach(self, record: Record, piece: Checkpoint | Hidden | None) -> bytes | None:
        """Have it saved with the record. Returns its id."""
        if piece is None:
            return None
        body = piece.body if isinstance(piece, Checkpoint) else dump(piece)
        id = piece.id if isinstance(piece, Checkpoint) else digest(record.turn.link, body)
        record.pieces[id] = body
        self._hold(id, piece, len(body))
        return id

    async def save(self, record: Record) -> bool:
        """False if the store has turned it away, since its session was erased."""
        record = record.copy()
        self._remember(record.turn)
        self._remember_for_drift(record)
        if self.trouble:
            self._backlog.add(record)
            await self.probe(PATIENCE_WHEN_DOWN)
            return True
        try:
            async with asyncio.timeout(PATIENCE + record.turn.history_tokens / TOKENS_A_SECOND):
                return await asyncio.shield(self._write(record))  # it lands even if its client leaves
        except Exception as error:
            self._fail(error)
            self._backlog.add(record)
            return True

    def unstored(self) -> list[Record]:
        """Those that the store may know nothing of yet."""
        return [*self.under_way.values(), *self._backlog]

    def forget(self, session_keys: Collection[bytes]) -> None:
        self._backlog.forget(session_keys)
        for key, turn in [(key, turn) for key, turn in self._turns.items() if turn.session_key in session_keys]:
            del self._turns[key]
            for piece in (turn.checkpoint, turn.shadow_checkpoint, turn.hidden):
                self._pieces.pop(piece or b"", None)
        for id in [id for id, sent in self._histories.items() if sent.session_key in session_keys]:
            del self._histories[id]
        for trail, alike in list(self._trails.items()):
            if any(turn.session_key in session_keys for turn in alike.values()):
                del self._trails[trail]

    async def summaries(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return await self._ask(self._readers, partial(self.archive.summaries, keys)) or {}

    async def claim_summary(self, key: bytes, session_key: bytes, seconds: float, *, renewing: bool = False) -> bool:
        """With the store down there is nobody to ask, and the turn must go on."""
        until = time.time() + seconds
        lapsed_by = until if renewing else time.time()
        claim = partial(self.archive.claim_summary, key, session_key, lapsed_by, until)
        return await self._ask(self._writers, claim) is not False

    async def settle_summary(self, key: bytes, body: bytes | None) -> None:
        await self._ask(self._writers, partial(self.archive.settle_summary, key, body))

    async def read(self, work: Callable[[], T]) -> T | None:
        """None if the store fails or takes too long."""
        return await self._ask(self._readers, work)

    async def write(self, work: Callable[[], None]) -> None:
        """For a write that can be lost: it is not put in the backlog."""
        await self._ask(self._writers, work)

    async def probe(self, patience: float = PATIENCE_TO_PROBE) -> None:
        """Write the backlog and bring `trouble` up to date, waiting no longer than a readiness check can."""
        done, _ = await asyncio.wait([self._start_probe()], timeout=patience)
        if not done and not self.trouble:
            self._fail(TimeoutError())

    async def close(self) -> None:
        if self._backlog:
            await self.probe(PATIENCE)
        if self._backlog:
            log.error("The last turns of %d conversations were never stored", len(self._backlog))
        for pending in (self._probing, self._retrying):
            if pending:
                pending.cancel()
        for threads in (self._readers, self._writers):
            threads.shutdown(cancel_futures=bool(self.trouble))

    async def _ask(self, threads: ThreadPoolExecutor, work: Callable[[], T]) -> T | None:
        """None if the store fails or takes too long."""
        try:
            async with asyncio.timeout(PATIENCE if self._answers else PATIENCE_WHEN_DOWN):
                answer = await asyncio.get_running_loop().run_in_executor(threads, work)
        except Exception as error:
            self._answers = False
            self._fail(error)
            return None
        self._answers = True
        return answer

    def _write(self, record: Record) -> asyncio.Future[bool]:
        return asyncio.get_running_loop().run_in_executor(self._writers, self.archive.record, record)

    def _start_probe(self) -> asyncio.Task[None]:
        """One at a time, however many turns and checks ask."""
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._catch_up())
        return self._probing

    async def _catch_up(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._writers, self.archive.probe)
            while record := self._backlog.next():
                try:
                    await self._write(record)
                except StoreError:
                    raise
                except Exception as error:  # the record's own fault, so trying again is no use
                    log.error("A turn of session %s cannot be stored: %s", record.turn.session, type(error).__name__)
                self._backlog.remove(record)
        except Exception as error:
            self._fail(error)
        else:
            if self.trouble:
                log.info("The store is back, and has caught up")
            self.trouble, self._answers = None, True

    def _fail(self, error: Exception) -> None:
        """Only our own errors are quoted: another's text may hold some of a conversation."""
        trouble = str(error) if isinstance(error, StoreError) else f"the store failed: {type(error).__name__}"
        self._metrics.store_errors.inc()
        if self.trouble is None or (trouble != self.trouble and isinstance(error, StoreError)):
            log.error("Turns go on, and wait in memory to be stored: %s", trouble)
            self.trouble = trouble
        if self._retrying is None:
            self._retrying = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        self._retrying = None
        self._start_probe()

    def _remember(self, turn: Turn) -> None:
        if turn.at >= self._turns.get(turn.link, turn).at:
            self._turns[turn.link] = turn
        if turn.reply_key:
            self._turns[turn.link + turn.reply_key] = turn

    def _recent_turn(self, history: History) -> Turn | None:
        for link in reversed(history.links):
            if link in self._turns:
                newest = self._turns[link]
                return self._turns.get(link + (history.reply_key(newest.depth) or b""), newest)
        return None

    def _remember_for_drift(self, record: Record) -> None:
        turn, history = record.turn, record.history
        if turn.drift:
            self._continued[turn.drift.previous] = True
        if turn.trail:
            alike = self._trails.get(turn.trail, {}) | {turn.id: turn}
            self._trails[turn.trail] = dict(list(alike.items())[-LOOK_ALIKES:])
            # The messages keep the whole request in memory. A copy of the history leaves behind what was parsed.
            size = sum(map(len, history.raws)) + MESSAGE_BYTES * len(history) + sum(map(len, record.pieces.values()))
            if size <= self._histories.maxsize:
                self._histories[turn.id] = _Sent(history.with_gaps([]), turn.session_key, size)

    async def _drifted_from(self, history: History, exact: Turn | None) -> Match | None:
        for trail in unexplained(history, exact):
            candidates = await self._candidates(history.tenant, trail)
            if candidates and (match := await asyncio.to_thread(best_match, history, trail.at, candidates)):
                return match
        return None

    async def _candidates(self, tenant: str, trail: Trail) -> list[Candidate]:
        found = {id: (turn, False) for id, turn in self._trails.get(trail.key, {}).items()}
        if not (found and trail.unique):
            stored = await self._ask(self._readers, partial(self.archive.turns_at, trail.key, LOOK_ALIKES))
            found |= {turn.id: (turn, continued) for turn, continued in stored or []}
        candidates = []
        for turn, continued in found.values():
            held = self._histories.get(turn.id)
            sent = held.history if held else await self._ask(self._readers, partial(self.archive.history, tenant, turn))
            if sent:
                candidates.append(Candidate(turn, sent, continued or turn.id in self._continued))
        return candidates

    async def _piece(self, id: bytes | None, kind: type[Piece]) -> Piece | None:
        if id is None:
            return None
        if id in self._pieces and isinstance(piece := self._pieces[id][0], kind):
            return piece
        waiting = self._backlog.piece(id)

        def read() -> tuple[Piece, int] | None:
            body = waiting or self.archive.piece(id)
            return (load(body, kind), len(body)) if body else None

        # Without it the history is compacted anew, which costs a cache break and loses nothing.
        if (found := await self._ask(self._readers, read)) is None:
            return None
        self._hold(id, *found)
        return found[0]

    def _hold(self, id: bytes, piece: Checkpoint | Hidden, size: int) -> None:
        if size <= self._pieces.maxsize:
            self._pieces[id] = piece, size
