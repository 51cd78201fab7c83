"""A stored session's requests, as its client sent them: every turn of every part and branch, in order."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import msgspec
from sqlalchemy import RowMapping

from proxy.cli.reading import find, opened
from proxy.cli.replay.recording import cache_of_turn
from proxy.cli.replay.traffic import CACHES, CLAUDE_CODE, FILLER_TOKENS, Assumptions, Exchange, Traffic, bounded
from proxy.cli.terminal import NEEDS_A_KEY, Failure, count, one_line
from proxy.messages.codec import Json, decode, encode
from proxy.messages.markers import FIVE_MINUTES, HOUR, MOST_MARKERS
from proxy.messages.message import Message
from proxy.messages.request import prefix_of
from proxy.messages.usage import Usage
from proxy.planner.facts import RequestOptions
from proxy.planner.record import Turn
from proxy.settings import Settings
from proxy.simulator.prompt import read_prompt
from proxy.store.histories import Histories
from proxy.store.reading import Reader
from proxy.web.reports import NOT_ARCHIVED, SessionReport


def read(settings: Settings, name: str, assumptions: Assumptions, note: Callable[[str], None]) -> list[Traffic]:
    """The session, followed by its subagents. `note` is told what is left out."""
    with opened(settings) as reader:
        if not (report := find(reader, one_line(name), settings)).archived:
            raise Failure(f"session {report.row['id']} {NOT_ARCHIVED}")
        subagents = [SessionReport(reader, f"{report.row['tenant']}/{id}").row for id in report.subagents()]
        rows = [report.row, *sorted(subagents, key=lambda row: row["created_at"])]
        return [_traffic(reader, row, assumptions, note) for row in rows]


def _traffic(reader: Reader, row: RowMapping, assumptions: Assumptions, note: Callable[[str], None]) -> Traffic:
    everything = reader.turns(row["key"])
    answered = [turn for turn in everything if turn.status == 200]
    turns = [turn for turn in answered if turn.archived]
    if failed := len(everything) - len(answered):
        note(f"{row['id']}: left out {count(failed, 'turn')} that got no whole reply")
    if bare := len(answered) - len(turns):
        note(f"{row['id']}: left out {count(bare, 'turn')} that the proxy did not archive")
    if asked := sum(each["trigger"] in ("manual", "tool") for each in reader.compactions(row["key"])):
        note(f"{row['id']}: left out {count(asked, 'cut')} that the client or the model asked for")
    exchanges = [
        (_sized(exchange, turn) if assumptions.calibrate else exchange).under(assumptions)
        for turn, exchange in zip(turns, _exchanges(reader, row["key"], turns), strict=True)
    ]
    summaries = sum(turn.summary_calls for turn in turns)
    written = summaries and round(sum(turn.summary_usage.output for turn in turns) / summaries)
    assumed = [NEEDS_A_KEY] if any(turn.subscription for turn in turns) else []
    assumed += ["Each stored request is played as the client sent it, with the proxy and without."]
    assumed += [f"{CACHES[cache]}." for cache in sorted({each.cache for each in exchanges})]
    return Traffic(
        name=row["id"],
        opening=row["title"],
        parts=[exchanges] if exchanges else [],
        filler_tokens=assumptions.filler_tokens or written or FILLER_TOKENS,
        assumed=assumed,
    )


def _exchanges(reader: Reader, key: bytes, turns: list[Turn]) -> Iterator[Exchange]:
    """An exchange for each turn. Turns share nearly all of their messages, so each message is read once."""
    with reader.database.reading() as connection:
        histories = Histories(connection, key)
        sent = [list(histories.sent_ids(turn).values()) for turn in turns]
    if any(len(ids) != turn.depth for turn, ids in zip(turns, sent, strict=True)):
        raise Failure("the session was erased or trimmed while it was being read")
    said = {id for ids in sent for id in ids} | {turn.reply for turn in turns if turn.reply}
    messages = {id: Message(msgspec.Raw(body)) for id, body in _pieces(reader, said).items()}
    # A message is stored with the markers that it first had, and those have moved on since.
    bare = {id: msgspec.Raw(encode(message.json)) for id, message in messages.items()}
    prefix_bodies = _pieces(reader, {turn.preamble for turn in turns})
    prefixes: dict[bytes, Json] = {id: decode(body) for id, body in prefix_bodies.items()}
    room = {id: MOST_MARKERS - len(prefix_of(body).lifetimes) for id, body in prefix_bodies.items()}
    by_id = {turn.id: turn for turn in turns}
    billed = sum((turn.usage for turn in turns), Usage())
    lifetime = HOUR if billed.cache_write_1h else FIVE_MINUTES
    for turn, ids in zip(turns, sent, strict=True):
        entries = turn.cached.direct if turn.cached else []
        marked = [(entry.messages, entry.blocks) for entry in entries if entry.messages or entry.blocks]
        parent = by_id.get(turn.parent or "")
        kept_its_own = parent and (parent.pings or turn.at - parent.at < lifetime)
        yield Exchange(
            at=turn.at,
            model=turn.model,
            prefix=prefixes[turn.preamble],
            messages=[bare[id] for id in ids],
            reply=messages[turn.reply].blocks if turn.reply else [],
            cache=cache_of_turn(turn, [messages[id] for id in ids], billed),
            options=RequestOptions(
                claude_code=CLAUDE_CODE in prefix_bodies[turn.preamble],
                long_context=bool(turn.learned and turn.learned.long_context),
                subscription=turn.subscription,
                side=turn.side,
            ),
            marked=marked[-room[turn.preamble] :],
            user=turn.user,
            shares_prefix=turn.usage.cache_read > 0 and not kept_its_own,
        )


def _pieces(reader: Reader, ids: set[bytes]) -> dict[bytes, bytes]:
    return dict(zip(ids, reader.pieces(list(ids)), strict=True))


def _sized(exchange: Exchange, turn: Turn) -> Exchange:
    """The exchange, scaled so that its request has the size that upstream's counts showed."""
    counted = read_prompt(exchange.body(), exchange.at).tokens
    return replace(exchange, scale=bounded(turn.history_tokens / max(counted, 1)))
