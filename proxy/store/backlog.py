"""Records that the store has missed, kept in memory until it is back."""

from collections.abc import Collection, Iterator

from cachetools import FIFOCache

from proxy.planner.memory import MESSAGE_BYTES
from proxy.planner.record import Turn
from proxy.store.records import Record, is_erased

MAX_BYTES = 64 << 20
TURN_BYTES = 1_000


class Backlog:
    """One record for each line of a session. When it is full the oldest go, and a later turn brings their messages."""

    def __init__(self) -> None:
        self._records = FIFOCache[bytes, Record](MAX_BYTES, _size)

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records.values())

    def add(self, record: Record) -> None:
        for link in [] if record.turn.drift else reversed(record.history.links):
            if missed := self._records.pop(_line_key(record.turn, link), None):
                record = record.after(missed)
        if _size(record) <= MAX_BYTES:
            self._records[_key(record)] = record

    def next(self) -> Record | None:
        """The oldest record. It moves to the back, so that one that keeps failing does not hold up the others."""
        if record := next(iter(self._records.values()), None):
            self._records[_key(record)] = self._records.pop(_key(record))
        return record

    def remove(self, record: Record) -> None:
        """Does nothing if a later turn has replaced the record meanwhile."""
        if self._records.get(_key(record)) is record:
            del self._records[_key(record)]

    def piece(self, id: bytes) -> bytes | None:
        return next((record.pieces[id] for record in self._records.values() if id in record.pieces), None)

    def forget(self, erased: Collection[bytes]) -> None:
        for record in [record for record in self._records.values() if is_erased(record.turn, erased)]:
            self.remove(record)


def _key(record: Record) -> bytes:
    """A turn that has drifted has messages that no later one brings, so it keeps a record of its own."""
    return record.turn.id.encode() if record.turn.drift else _line_key(record.turn, record.turn.link)


def _line_key(turn: Turn, link: bytes) -> bytes:
    """Users' turns are kept apart, so that erasing one's leaves the others'."""
    return turn.session_key + link + (turn.user or "").encode()


def _size(record: Record) -> int:
    messages = sum(len(raw) + MESSAGE_BYTES for raw in record.history.raws)
    turns = sum(len(turn.model) + TURN_BYTES for turn in (*record.earlier, record.turn))
    return messages + turns + sum(map(len, record.pieces.values()))
