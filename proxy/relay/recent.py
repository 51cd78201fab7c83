"""What this process remembers of recent turns, so that few turns ask the store, and none needs it to be up."""

from collections.abc import Collection
from typing import NamedTuple, get_args

from cachetools import LRUCache

from proxy.compaction.checkpoint import Checkpoint, Hidden
from proxy.messages.history import History
from proxy.messages.request import Sent
from proxy.planner.record import Turn
from proxy.planner.steps import LOOK_ALIKES, FindTurns, Lookup
from proxy.store.backlog import MESSAGE_BYTES
from proxy.store.records import is_erased, marks_of

TURNS_HELD = 20_000
PIECE_BYTES_HELD = 16 << 20
REQUEST_BYTES_HELD = 32 << 20
LOOKUPS = get_args(Lookup)


class _Turn(NamedTuple):
    turn: Turn
    marks: list[bytes]  # kept, since hashing them all at an erasure would hold up the streams


class _Request(NamedTuple):
    turn: Turn
    history: History
    preamble_json: bytes
    size: int


class _Piece(NamedTuple):
    piece: Checkpoint | Hidden
    size: int


class Recent:
    def __init__(self, room: int = 1) -> None:
        """`room` multiplies the bytes that are held."""
        self._turns = LRUCache[tuple[Lookup, bytes | str], dict[str, _Turn]](len(LOOKUPS) * TURNS_HELD, len)
        self._requests = LRUCache[str, _Request](room * REQUEST_BYTES_HELD, lambda held: held.size)
        self._pieces = LRUCache[bytes, _Piece](room * PIECE_BYTES_HELD, lambda held: held.size)

    def add_turn(self, turn: Turn) -> None:
        held = _Turn(turn, marks_of(turn))
        for field in LOOKUPS:
            if value := getattr(turn, field):
                alike = self._turns.get((field, value), {}) | {turn.id: held}
                self._turns[field, value] = dict(list(alike.items())[-LOOK_ALIKES:])

    def add_request(self, turn: Turn, history: History, preamble_json: bytes) -> None:
        # The messages keep the whole body in memory. A copy of the history leaves behind what was parsed.
        size = sum(map(len, history.raws)) + MESSAGE_BYTES * len(history) + 2 * len(preamble_json)
        if size <= self._requests.maxsize:
            self._requests[turn.id] = _Request(turn, history.with_gaps([]), preamble_json, size)

    def add_piece(self, id: bytes, piece: Checkpoint | Hidden, size: int) -> None:
        if size <= self._pieces.maxsize:
            self._pieces[id] = _Piece(piece, size)

    def turns(self, step: FindTurns) -> list[Turn]:
        key = next((key for value in step.values if (key := (step.field, value)) in self._turns), None)
        return [held.turn for held in self._turns[key].values()] if key else []

    def sent(self, turn_id: str) -> Sent | None:
        held = self._requests.get(turn_id)
        return Sent(held.history.with_gaps(held.turn.gaps), held.preamble_json) if held else None

    def piece(self, id: bytes) -> Checkpoint | Hidden | None:
        return held.piece if (held := self._pieces.get(id)) else None

    def forget(self, erased: Collection[bytes]) -> None:
        for key in list(self._turns):
            alike = self._turns[key]
            for turn in [turn for turn, marks in alike.values() if marks[0] in erased or marks[-1] in erased]:
                del alike[turn.id]
                for piece in (turn.checkpoint, turn.shadow_checkpoint, turn.hidden):
                    self._pieces.pop(piece or b"", None)
            if not alike:
                del self._turns[key]
        for id in [id for id, held in self._requests.items() if is_erased(held.turn, erased)]:
            del self._requests[id]
