"""The one cache of what a process knows of conversations. With it few turns ask the store, and none needs it to be up.

Every entry names its owner, so erasing a session or a user is one pass over the cache.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, get_args

from cachetools import LRUCache

from proxy.compaction.checkpoint import Checkpoint, Hidden, Summary, dump
from proxy.messages.codec import digest
from proxy.messages.history import History
from proxy.messages.request import Sent
from proxy.planner.record import Turn
from proxy.planner.steps import LOOK_ALIKES, FindTurns, Lookup

Kind = Literal["turn", "request", "piece", "summary", "pins"]

MOST_ENTRIES: dict[Kind, int] = {"turn": 20_000, "summary": 256, "pins": 1_000}
MOST_BYTES: dict[Kind, int] = {"request": 32 << 20, "piece": 16 << 20}
MESSAGE_BYTES = 300  # memory that a message takes beside its text
LOOKUPS = get_args(Lookup)


class Owner(NamedTuple):
    session_key: bytes
    tenant: str = ""
    user: str | None = None

    @classmethod
    def of(cls, turn: Turn) -> "Owner":
        return cls(turn.session_key, turn.tenant, turn.user)


class _Entry(NamedTuple):
    value: Any
    owner: Owner
    size: int


class Memory:
    def __init__(self, room: int = 1) -> None:
        """`room` multiplies the bytes that are held. Each kind has its own limit, so that none crowds out another."""
        limits = MOST_ENTRIES | {kind: room * size for kind, size in MOST_BYTES.items()}
        self._entries = {kind: LRUCache[object, _Entry](most, lambda it: it.size) for kind, most in limits.items()}
        self._turn_ids = LRUCache[tuple[object, ...], list[str]](2 * len(LOOKUPS) * limits["turn"])

    def put(self, kind: Kind, key: object, value: object, owner: Owner, size: int = 1) -> None:
        if size <= self._entries[kind].maxsize:
            self._entries[kind][key] = _Entry(value, owner, size)

    def get(self, kind: Kind, key: object) -> Any:
        entry = self._entries[kind].get(key)
        return entry.value if entry else None

    def forget(self, is_erased: Callable[[Owner], bool]) -> None:
        owners = {entry.owner for entries in self._entries.values() for entry in entries.values()}
        erased = set(filter(is_erased, owners))
        for entries in self._entries.values():
            for key in [key for key, entry in entries.items() if entry.owner in erased]:
                del entries[key]

    def add_turn(self, turn: Turn, history: History, prefix_json: bytes) -> None:
        self.put("turn", turn.id, turn, Owner.of(turn))
        for field in LOOKUPS:
            for key in _keys(field, value, turn.user) if (value := getattr(turn, field)) else ():
                if turn.id not in (ids := self._turn_ids.get(key, [])):
                    self._turn_ids[key] = [*ids, turn.id][-LOOK_ALIKES:]
        # The messages keep the whole body in memory. A copy of the history leaves behind what was parsed.
        size = sum(map(len, history.raws)) + MESSAGE_BYTES * len(history) + 2 * len(prefix_json)
        self.put("request", turn.id, (history.with_gaps([]), turn.gaps, prefix_json), Owner.of(turn), size)

    def add_piece(self, turn: Turn, piece: Checkpoint | Hidden) -> tuple[bytes, bytes]:
        """Returns the piece's id, and its body for the store."""
        body = piece.body if isinstance(piece, Checkpoint) else dump(piece)
        id = piece.id if isinstance(piece, Checkpoint) else digest(turn.link, body)
        self.put("piece", id, piece, Owner.of(turn), len(body))
        return id, body

    def turns(self, step: FindTurns) -> list[Turn]:
        for value in step.values:
            if (step.field, value) in self._turn_ids:
                ids = {id: None for key in _keys(step.field, value, step.user) for id in self._turn_ids.get(key, [])}
                if turns := [turn for id in ids if (turn := self.get("turn", id))]:
                    return turns
        return []

    def summary(self, keys: Sequence[bytes]) -> Summary | None:
        """The first of these that is held."""
        return next(filter(None, (self.get("summary", key) for key in keys)), None)

    def sent(self, turn_id: str) -> Sent | None:
        if not (request := self.get("request", turn_id)):
            return None
        history, gaps, prefix_json = request
        return Sent(history.with_gaps(gaps), prefix_json)


def _keys(field: Lookup, value: bytes | str, user: str | None) -> list[tuple[object, ...]]:
    """The index's keys for anybody's turns with this value, and for this user's."""
    return [(field, value), (field, value, hash(user))]
