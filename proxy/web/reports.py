"""From what is stored of sessions to what the routes answer. The commands that report use this too."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from propcache import cached_property
from sqlalchemy import RowMapping

from proxy.compaction.checkpoint import Checkpoint, Hidden, choices_of, load
from proxy.compaction.view import View
from proxy.messages.codec import Json, decode, digest
from proxy.messages.errors import ApiError
from proxy.messages.history import RANGE, BadRef, History, in_part, ref, split_part
from proxy.messages.markers import FIVE_MINUTES, HOUR
from proxy.messages.message import Message
from proxy.planner.record import Turn
from proxy.store import steering
from proxy.store.branches import Branch, Part, Tree, histories, repeated
from proxy.store.reading import Listed, Order, Reader, nested
from proxy.web import shapes, views
from proxy.web.owners import owner
from proxy.web.story import Chapter
from proxy.web.totals import savings, totals

T = TypeVar("T")

NOT_ARCHIVED = "was not archived: the proxy ran with --no-archive, and kept only its figures"


def described(row: Mapping[Any, Any], sums: Mapping[Any, Any]) -> Json:
    """The fields of `shapes.Session`."""
    return {**row, **totals(sums), "owner": owner(row["tenant"], sums["users"])}


class SessionReport:
    def __init__(self, reader: Reader, id: str) -> None:
        if (row := reader.session(id)) is None:
            raise ApiError(404, f"there is no session {id!r:.220}")
        self.reader, self.row, self.key = reader, row, row["key"]

    @property
    def owner(self) -> str:
        return owner(self.row["tenant"], self._sums["users"])

    @property
    def archived(self) -> bool:
        return bool(self._sums["archived"])

    @property
    def in_shadow(self) -> bool:
        """Whether its last turn was in shadow mode."""
        return bool(self._turns) and self._turns[-1].shadow_tokens is not None

    @cached_property
    def parts(self) -> list[Part]:
        return self.reader.parts(self._turns)

    def version(self) -> str:
        """A cheap ETag. It changes when a turn is added, ends or is charged for, and when the pins change."""
        return digest(repr((self.row["updated_at"], self._sums, self._steering)).encode()).hex()

    def chosen(self, turn: str | None, part: int | None) -> str | None:
        """The turn to read: `turn`, or else the last turn of `part`."""
        if part is None:
            return turn
        if turn is not None:
            raise ApiError(400, "name a part, or a turn or branch, but not both")
        found = self._part(part)
        return (_last_archived(found) or found.tip).id

    def latest(self) -> str | None:
        """The last archived turn of the part that was active last."""
        tips = [tip for part in self.parts if (tip := _last_archived(part))]
        return max(tips, key=lambda tip: tip.at).id if tips else None

    def detail(self) -> shapes.SessionDetail:
        numbers = {turn.id: number for number, turn in enumerate(self._turns, 1)}
        parts = [
            shapes.Part(
                part=part.number,
                branch=part.tip.id,
                users=list(dict.fromkeys(turn.user for turn in part.turns if turn.user)),
                turns=len(part.turns),
                first_turn=min(numbers[id] for id in part.turn_ids),
                last_turn=numbers[part.tip.id],
                messages=_messages(part.tip),
                created_at=part.turns[0].at,
                updated_at=part.tip.at,
            )
            for part in self.parts
        ]
        waiting = self._steering.request is not None
        return shapes.SessionDetail(
            **described(self.row, self._sums),
            branches=self._listed(self._branches, numbers),
            histories=self._listed(histories(self._turns), numbers),
            parts=parts,
            models=list(dict.fromkeys(turn.model for part in self.parts for turn in part.turns if not turn.side)),
            compact_requested=waiting,
        )

    def turns(self, branch: str | None = None, start: int = 0) -> shapes.Turns:
        listed = Tree(self._turns).branch(self._turn(branch)).turns if branch else self._turns
        return self._rows({turn.id for turn in listed}, start)

    def turns_of(self, part: int, start: int = 0) -> shapes.Turns:
        return self._rows({turn.id for turn in self._part(part).turns}, start)

    def compactions(self) -> shapes.Compactions:
        rows = self.reader.compactions(self.key)
        stored = self.reader.stored_pieces([row["checkpoint"] for row in rows])
        choices = {id: choices_of(body) for id, body in stored.items()}
        data = [
            {
                **row,
                "checkpoint": row["checkpoint"].hex(),
                "stages": _stages(row["stages"]),
                "choices": choices.get(row["checkpoint"], []),
                "cold_because": self._cold_because(row["turn_id"]) if row["trigger"] == "idle" else None,
            }
            for row in rows
        ]
        return shapes.Compactions.model_validate({"data": data})

    def removed(self, which: str | None = None) -> shapes.Removed:
        """What one turn's compactions took out of the view. By default, the last turn that made any."""
        rows = self.reader.compactions(self.key)
        turn = self._archived_turn(which or (rows[-1]["turn_id"] if rows else None))
        if not (cuts := [row for row in rows if row["turn_id"] == turn.id]):
            raise ApiError(404, "that turn made no compaction")
        parent = self.reader.turn(turn.parent) if turn.parent else None
        if (turn.parent and not parent) or not self.reader.stored_pieces([cuts[-1]["checkpoint"]]):
            raise ApiError(404, "the views before and after that compaction are not both stored")
        # The view before a cut is not stored. It is this turn's history under the parent's checkpoint.
        history, inherits = self.reader.as_sent(turn), parent and not turn.starts_part
        earlier = self._piece(_checkpoint(parent, cuts[0]["shadow"]), Checkpoint) if parent and inherits else None
        if earlier and earlier.depth and earlier.link not in history.links:
            raise ApiError(404, "the client had changed messages that an earlier cut covered")
        before = self._with_hidden(View.of(history, earlier), parent.hidden if parent and inherits else None)
        after = View.of(history, self._piece(cuts[-1]["checkpoint"], Checkpoint))
        tokens = sum(cut["pre_tokens"] - cut["post_tokens"] for cut in cuts)
        scales = parent.scale if parent else 1, turn.scale
        if not 0.8 * min(scales) <= tokens / (before.tokens - after.tokens or 1) <= 1.2 * max(scales):
            raise ApiError(404, "the stored messages do not add up to the size that was recorded for that compaction")
        return shapes.Removed(turn_id=turn.id, tokens=tokens, data=views.removed(before, after, tokens))

    def subagents(self) -> list[str]:
        """The ids of its subagents, at any depth."""
        return self.reader.subagents(self.row["tenant"], self.row["id"])

    def history(self, branch: str | None = None) -> tuple[Turn, History]:
        """A branch's last turn, and its history with the reply."""
        turn = self._archived_turn(branch)
        return turn, self.reader.transcript(turn)

    def story(self, branch: str | None = None) -> list[Chapter]:
        """Every part that was archived; or only the history up to the turn that `branch` names."""
        story = []
        for before, part in zip([None, *self.parts], [] if branch else self.parts, strict=False):
            if tip := _last_archived(part):
                history = self.reader.transcript(tip)
                again = repeated(before, part, history) if before and _last_archived(before) else range(0)
                story.append(Chapter(part.number if len(self.parts) > 1 else None, tip, history, again))
        return story or [Chapter(None, *self.history(branch))]

    def transcript(self, branch: str | None = None, start: int = 0, *, speech: bool = False) -> Json:
        """As `shapes.Transcript`, with the messages left as bytes."""

        def prompt(turn: Turn, history: History, start: int) -> Json:
            spoken = {"speech": views.speech(list(history), leaving_out=range(start))} if speech else {}
            return {"messages": history.raws[start:], "model": turn.model, **self._prefix(turn), **spoken}

        turn, history = self.history(branch)
        found = prompt(turn, history, start)
        # A reader that follows the session with `start` has the rest already.
        if not (branch or start) and [_last_archived(part) for part in self.parts] != [turn]:
            found["parts"] = [
                {"part": chapter.part or 1, "branch": chapter.tip.id, **prompt(chapter.tip, chapter.history, 0)}
                for chapter in self.story()
            ]
        return found

    def original(self, wanted: str, branch: str | None = None) -> Json:
        """The message or block at a ref. A ref that names its part needs no `branch`."""
        name, message, blocks = self._resolve(wanted, branch)
        return {"ref": name, "role": message.role, "content": blocks}

    def message(self, wanted: str, branch: str | None = None) -> Message:
        """The whole message, even where the ref names a block."""
        return self._resolve(wanted, branch)[1]

    def originals(self, wanted: str, branch: str | None = None) -> list[Json] | None:
        """The messages of a range, such as `m4-m8`, as far as the history goes. None if `wanted` is no range."""
        part, within = split_part(wanted)
        if not RANGE.fullmatch(within.strip()):
            return None
        _, history = self.history(branch if part is None else self.chosen(None, part))
        try:
            places = history.span(within) or ()
        except BadRef as why:
            raise ApiError(404, str(why)) from None
        return [
            {"ref": in_part(part, ref(at)), "role": history[at].role, "content": history[at].blocks} for at in places
        ]

    def view(self, which: str | None = None, *, shadow: bool = False, speech: bool = False) -> Json:
        """As `shapes.View`."""
        turn = self._archived_turn(which)
        checkpoint, prefix = self._piece(_checkpoint(turn, shadow), Checkpoint), self._prefix(turn)
        view = self._with_hidden(View.of(self.reader.as_sent(turn), checkpoint), turn.hidden)
        theirs = prefix.get("tools") or []
        ours = view.tools_beside({tool.get("name") for tool in theirs})
        gone = views.archived(view)
        carried = {at for at, entry in enumerate(view.entries) if entry.origin in ("carry-over", "pin")}
        return {
            "turn_id": turn.id,
            "model": turn.model,
            **prefix,
            **({"tools": theirs + ours} if ours else {}),
            "messages": [message.json if message.traits.marked else message.raw for message in view.messages],
            **({"speech": views.speech(view.messages, leaving_out=carried)} if speech else {}),
            "sources": views.sources(view, {tool["name"] for tool in ours}),
            "states": views.states(view),
            "archived": {"count": len(gone), "first": ref(gone[0]), "last": ref(gone[-1])} if gone else None,
            "left": views.left(view),
            "summary": checkpoint.summary.text if checkpoint and checkpoint.summary else None,
        }

    @cached_property
    def _sums(self) -> Json:
        if not (sums := self.reader.totals([self.key]).get(self.key)):
            raise ApiError(404, f"session {self.row['id']!r} has just been erased")
        return sums

    @cached_property
    def _steering(self) -> steering.Steering:
        return steering.read(self.reader.database, self.key)

    @cached_property
    def _turns(self) -> list[Turn]:
        return self.reader.turns(self.key)

    @cached_property
    def _branches(self) -> list[Branch]:
        return Tree(self._turns).branches()

    def _listed(self, branches: list[Branch], numbers: dict[str, int]) -> list[shapes.Branch]:
        unlisted, part_of = dict(numbers), {id: part.number for part in self.parts for id in part.turn_ids}
        return [
            shapes.Branch(
                id=branch.tip.id,
                main=branch is branches[0],
                side=branch.tip.side,
                part=part_of.get(branch.tip.id),
                turns=len(branch.turns),
                own_turns=sorted(unlisted.pop(turn.id) for turn in branch.turns if turn.id in unlisted),
                messages=_messages(branch.tip),
                updated_at=branch.tip.at,
            )
            for branch in branches
        ]

    def _resolve(self, wanted: str, branch: str | None) -> tuple[str, Message, list[Json]]:
        """The ref as we write it, its message, and the blocks that it names."""
        part, within = split_part(wanted)
        _, history = self.history(branch if part is None else self.chosen(None, part))
        try:
            at, index, blocks = history.resolve(within)
        except BadRef as why:
            several = len(self.parts) > 1 and part is None
            hint = f"; this session has {len(self.parts)} parts, and p1:m0 is in the first" if several else ""
            raise ApiError(404, f"{why}{hint}") from None
        return in_part(part, ref(at, index)), history[at], blocks

    def _piece(self, id: bytes | None, kind: type[T]) -> T | None:
        return load(self.reader.pieces([id])[0], kind) if id else None

    def _with_hidden(self, view: View, id: bytes | None) -> View:
        return view.extended(hidden.rounds) if (hidden := self._piece(id, Hidden)) else view

    def _cold_because(self, turn_id: str) -> shapes.ColdCause | None:
        """Why the cache did not hold a turn's messages, judged from its record and its parent's."""
        turn = self.reader.turn(turn_id)
        parent = self.reader.turn(turn.parent) if turn and turn.parent else None
        if not (turn and parent and parent.cached):
            return None
        cached = parent.cached
        if not any(entry.messages or entry.blocks for entry in cached.sent):
            return "not marked"
        client_lifetime = HOUR if parent.usage.cache_write_1h else FIVE_MINUTES
        if turn.at - cached.renewed_at > (cached.pace.lifetime if cached.pace else client_lifetime):
            return "expired"
        if turn.model != parent.model:
            return "model changed"
        return "prefix changed" if turn.prefix != parent.prefix else "request changed"

    def _rows(self, ids: set[str], start: int) -> shapes.Turns:
        numbered = [(number, turn) for number, turn in enumerate(self._turns, 1) if turn.id in ids]
        return shapes.Turns(data=[_row(number, turn) for number, turn in numbered[start:]])

    def _part(self, number: int) -> Part:
        if not 1 <= number <= len(self.parts):
            raise ApiError(404, f"there is no part {number}: this session has {len(self.parts)}")
        return self.parts[number - 1]

    def _turn(self, which: str | None) -> Turn:
        """A turn by id or number. By default, the last archived turn of the latest part, or of the main line."""
        turns = self._turns
        if which is None and len(self.parts) > 1:
            which = self.latest()
        if which is None and turns:
            return next(filter(None, map(_last_archived, self._branches)), self._branches[0].tip)
        for number, turn in enumerate(turns, 1):
            if which in (turn.id, str(number)):
                return turn
        raise ApiError(404, f"there is no turn or branch {which!r:.60}: this session has turns 1 to {len(turns)}")

    def _archived_turn(self, which: str | None) -> Turn:
        if not (turn := self._turn(which)).archived:
            raise ApiError(404, f"this {'turn' if self.archived else 'session'} {NOT_ARCHIVED}")
        return turn

    def _prefix(self, turn: Turn) -> Json:
        prefix: Json = decode(self.reader.pieces([turn.preamble])[0])
        return prefix


def _row(number: int, turn: Turn) -> shapes.Turn:
    fields = msgspec.structs.asdict(turn)
    return shapes.Turn(
        **fields | {"checkpoint": turn.checkpoint and turn.checkpoint.hex(), "stages": _stages(turn.stages)},
        turn=number,
        archived=turn.archived,
        messages=turn.length,
        savings=savings(fields, shadow=turn.shadow_tokens is not None),
    )


def _checkpoint(turn: Turn, shadow: bool) -> bytes | None:
    return (shadow and turn.shadow_checkpoint) or turn.checkpoint


def _last_archived(line: Part | Branch) -> Turn | None:
    return next((turn for turn in [line.tip, *reversed(line.turns)] if turn.archived), None)


def _messages(turn: Turn) -> int:
    return turn.length + bool(turn.reply)


def _stages(joined: str) -> list[str]:
    return joined.split(",") if joined else []


def session_page(
    reader: Reader,
    limit: int,
    after_id: str | None = None,
    before_id: str | None = None,
    text: str = "",
    order: Order = "created",
    *,
    nest: bool = False,
) -> shapes.Sessions:
    after, before = (None if id is None else SessionReport(reader, id).row for id in (after_id, before_id))
    if nest:
        found = _between(nested(reader.sessions(None, None, None, text, order)), after, before)
    else:
        found = [Listed(row) for row in reader.sessions(limit + 1, after, before, text, order)]
    shown = found[:limit][:: -1 if before else 1]
    sums = reader.totals([each.row["key"] for each in shown])
    data = [
        shapes.Session(**described(each.row, sums[each.row["key"]]), depth=each.depth)
        for each in shown
        if each.row["key"] in sums
    ]
    ends = [shown[0].row, shown[-1].row] if shown else []
    shared = reader.namesakes([row["id"] for row in ends])
    first, last = [f"{row['tenant']}/{row['id']}" if row["id"] in shared else row["id"] for row in ends] or [None, None]
    return shapes.Sessions(data=data, has_more=len(found) > limit, first_id=first, last_id=last)


def _between(listed: list[Listed], after: RowMapping | None, before: RowMapping | None) -> list[Listed]:
    """The sessions between two cursors. Going back from `before`, the nearest comes first."""
    places = {each.row["key"]: at for at, each in enumerate(listed)}
    start = places.get(after["key"], len(listed)) + 1 if after else 0
    return listed[start : places.get(before["key"], 0)][::-1] if before else listed[start:]
