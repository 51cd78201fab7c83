"""Turns name their parent, and have one fingerprint of their reply. Sessions say whose words their title is."""

from collections.abc import Iterator, Sequence
from typing import Any

import zstandard
from alembic import op
from sqlalchemy import Boolean, Column, Connection, Integer, LargeBinary, Row, Text, false, text

from proxy.messages.blocks import as_blocks
from proxy.messages.codec import Json, decode, encode
from proxy.messages.fingerprint import fingerprint, signature
from proxy.messages.request import prefix_of

revision = "0003"
down_revision = "0002"

ROUND_MESSAGES = 4  # at most: a reply, its results, and the notes of a harness

Old = Row[*tuple[Any, ...]]  # a turn of format 0002

TURNS = """
    SELECT id, link, depth, side, preamble, reply, trail, drift FROM turns
    WHERE session_key = :key ORDER BY at, depth, id
"""
CHAINS = "SELECT id, parent FROM pieces JOIN holdings ON piece = id WHERE session_key = :key"
CHANGE = """
    UPDATE turns SET parent = :parent, starts_part = :starts_part, unseen = :unseen, prefix = :prefix,
        trail = :fingerprint, signature = :signature
    WHERE id = :id
"""
# The first conversation to get past one message has named its session.
TITLES = """
    UPDATE sessions SET titled_by = (
        SELECT coalesce(opener."user", turn."user") FROM turns turn LEFT JOIN turns opener ON opener.id = turn.parent
        WHERE turn.session_key = key ORDER BY turn.depth = 1, turn.at LIMIT 1
    )
"""


def upgrade() -> None:
    op.add_column("turns", Column("parent", Text))
    op.add_column("turns", Column("starts_part", Boolean, nullable=False, server_default=false()))
    op.add_column("turns", Column("unseen", Integer, nullable=False, server_default="0"))
    for name in ("prefix", "signature"):
        op.add_column("turns", Column(name, LargeBinary))
    op.add_column("sessions", Column("titled_by", Text))
    op.drop_index("ix_turns_trail")
    connection = op.get_bind()
    for key, tenant in connection.execute(text("SELECT key, tenant FROM sessions")).all():
        if changes := list(_Session(connection, key, tenant).changes()):
            connection.execute(text(CHANGE), changes)
    op.execute(TITLES)
    op.execute("ALTER TABLE turns RENAME COLUMN trail TO fingerprint")
    op.execute("ALTER TABLE turns DROP COLUMN reply_key")
    op.drop_index("ix_turns_link")
    for name in ("link", "fingerprint", "parent"):
        op.create_index(f"ix_turns_{name}", "turns", [name, "user", "at"])
    op.create_index("ix_turns_user", "turns", ["user"])


class _Session:
    """Works out, once, what the earlier formats inferred on each read."""

    def __init__(self, connection: Connection, key: bytes, tenant: str) -> None:
        self._connection, self._tenant = connection, tenant
        self._turns = connection.execute(text(TURNS), {"key": key}).all()
        self._before = {row.id: row.parent for row in connection.execute(text(CHAINS), {"key": key})}
        self._by_id = {turn.id: turn for turn in self._turns}
        self._by_link: dict[bytes, list[Old]] = {}
        self._by_depth: dict[int, Old] = {}  # the latest, but for side requests

    def changes(self) -> Iterator[Json]:
        done: dict[str | None, Json] = {}
        preambles = {turn.preamble for turn in self._turns if turn.preamble}
        prefixes = {id: prefix_of(encode(self._piece(id))).digest for id in preambles}
        for position, turn in enumerate(self._turns):
            drift = decode(turn.drift) if turn.drift else {}
            earlier = self._by_id.get(drift.get("previous")) or self._on_chain(turn) or self._by_length(position)
            if not (earlier and earlier.id in done):
                row = {"parent": None, "starts_part": False, "unseen": turn.depth}
            elif earlier.link == turn.link:
                row = dict(done[earlier.id])  # a retry
            else:
                replaced = bool(drift.get("replaced")) and turn.depth < earlier.depth
                row = {"parent": earlier.id, "starts_part": replaced, "unseen": done[earlier.id]["unseen"]}
            reply, parent = self._reply(turn.reply), self._by_id.get(row["parent"])
            before = self._reply(parent.reply) if parent else []
            # A turn that was not archived has no reply to read, and keeps the trail that it had.
            row["fingerprint"] = fingerprint(self._tenant, reply, before) if reply else turn.trail
            # A drifted turn's checkpoint may hold text that its client had removed. With no prefix, it is built again.
            row["prefix"] = None if drift else prefixes.get(turn.preamble)
            done[turn.id] = row | {"id": turn.id, "signature": signature(reply)}
            self._by_link.setdefault(turn.link, []).append(turn)
            if not turn.side:
                self._by_depth[turn.depth] = turn
            yield done[turn.id]

    def _on_chain(self, turn: Old) -> Old | None:
        """The turn whose history is the longest start of this one's."""
        link, echo = turn.link, None
        for _ in range(turn.depth):
            if link in self._by_link:
                return self._maker(self._by_link[link], echo)
            link, echo = self._before.get(link), link
        return None

    def _maker(self, tries: Sequence[Old], echo: bytes | None) -> Old:
        """Of the tries at one request, the one whose reply came back; else the newest."""
        wanted = fingerprint("", self._reply(echo), []) if len(tries) > 1 else None
        made = [each for each in tries if wanted and fingerprint("", self._reply(each.reply), []) == wanted]
        return (made or tries)[-1]

    def _by_length(self, position: int) -> Old | None:
        """With no messages to go by, or in format 0001, which did not follow drift, only lengths link two turns."""
        turn, last = self._turns[position], self._turns[max(position - 1, 0)]
        if not turn.preamble:
            shorter = (self._by_depth.get(turn.depth - by) for by in range(2, ROUND_MESSAGES + 1))
            return next(filter(None, shorter), None)
        return last if turn.reply and not turn.trail and last.depth > 1 and turn.depth == last.depth + 2 else None

    def _reply(self, id: bytes | None) -> list[Json]:
        return as_blocks(self._piece(id).get("content"))

    def _piece(self, id: bytes | None) -> Json:
        body = self._connection.scalar(text("SELECT body FROM pieces WHERE id = :id"), {"id": id}) if id else None
        piece: Json = decode(zstandard.decompress(body)) if body else {}
        return piece
