"""The migrations' work on rows: what an older format did not store is worked out here, once."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import zstandard
from sqlalchemy import Connection, Row, text

from proxy.messages.blocks import as_blocks
from proxy.messages.codec import Json, decode, encode
from proxy.messages.fingerprint import fingerprint, signature
from proxy.messages.masking import masked
from proxy.messages.message import Message
from proxy.messages.models import model_named
from proxy.messages.prose import without_codes
from proxy.messages.request import prefix_of
from proxy.messages.speech import ANY_TAG, title_of

TORN_TAG = re.compile(r"<(?:/[\w-]*|[A-Za-z][\w-]*)?\Z")
ROUND_MESSAGES = 4  # at most: a reply, its results, and the notes of a harness

Old = Row[*tuple[Any, ...]]  # a turn of format 0002

UNPRICED = "cost_usd IS NULL AND decision IS NULL AND status IS NOT NULL"
PRICE = f"""
    UPDATE turns SET
        cost_usd = cost * :usd * CASE WHEN coalesce(shadow_tokens, view_tokens) > :above THEN :times ELSE 1 END,
        direct_cost_usd = direct_cost * :usd * CASE WHEN history_tokens > :above THEN :times ELSE 1 END
    WHERE model = :model AND {UNPRICED}
"""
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


def price_older_turns(connection: Connection) -> None:
    """Format 0001 has costs in tokens of plain input. A model's list price makes dollars of them.

    Which model wrote a summary was not stored. It is priced as the turn's own, which writes it by default.
    """
    for name in connection.scalars(text(f"SELECT DISTINCT model FROM turns WHERE {UNPRICED}")).all():
        if (model := model_named(name)).input_usd is not None:
            above, times = model.long_prompt or (0, 1)
            values = {"model": name, "usd": model.input_usd / 1e6, "above": above, "times": times}
            connection.execute(text(PRICE), values)


def fill_in_parents(connection: Connection) -> None:
    """Gives each turn of format 0002 its parent and fingerprint, and each session the user whose words title it."""
    for key, tenant in connection.execute(text("SELECT key, tenant FROM sessions")).all():
        if changes := list(_Session(connection, key, tenant).changes()):
            connection.execute(text(CHANGE), changes)
    connection.execute(text(TITLES))


class _Session:
    """Infers which turn continues which, in one session."""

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


def tidy_titles(connection: Connection) -> None:
    """Early formats stored the start of a text as it was, with a harness's tags and with keys unmasked."""
    for key, stored in connection.execute(text("SELECT key, title FROM sessions")).all():
        if (title := masked(_tidied(stored))) != stored:
            connection.execute(
                text("UPDATE sessions SET title = :title WHERE key = :key"), {"title": title, "key": key}
            )


def _tidied(stored: str) -> str:
    """A title was cut short, so its last tags are closed before it is read as a message."""
    title = without_codes(stored)
    if not ANY_TAG.search(title):
        return title
    whole = TORN_TAG.sub("", title)
    unclosed = [tag[1] for tag in ANY_TAG.finditer(whole) if f"</{tag[1]}>" not in whole[tag.end() :]]
    closed = whole + "".join(f"</{name}>" for name in reversed(unclosed))
    tidied = title_of(Message.of({"role": "user", "content": closed}))
    tags_were_typed = tidied == " ".join(closed.split())
    return " ".join(title.split()) if tags_were_typed else tidied


def protect_unknown_limits(connection: Connection) -> None:
    """A store with sessions and no note of both retention limits may be a server's, so it becomes one."""
    found = connection.scalar(text("SELECT value FROM remembered WHERE name = 'retention'"))
    limits = decode(found)["limits"] if found else {}
    if len(limits) < 2 and connection.scalar(text("SELECT count(*) FROM sessions")):
        connection.execute(text("DELETE FROM remembered WHERE name = 'retention'"))
        value = encode({"by_server": True, "limits": limits})
        connection.execute(text("INSERT INTO remembered VALUES ('retention', :value)"), {"value": value})
