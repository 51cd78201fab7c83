"""From what is stored to what the routes answer. The commands that report use this too."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from propcache import cached_property

from proxy.compaction.checkpoint import Checkpoint, Hidden, choices_of, load
from proxy.compaction.view import View
from proxy.messages.blocks import THINKING
from proxy.messages.codec import Json, decode, digest
from proxy.messages.errors import ApiError
from proxy.messages.history import BadRef, History, ref
from proxy.planner.gaps import length, view_of
from proxy.planner.record import Turn
from proxy.store.reading import Reader
from proxy.store.records import usage_in
from proxy.web import shapes


def stats(reader: Reader) -> shapes.Stats:
    rows, totals = reader.compactions(), reader.grand_totals()
    compactions = shapes.CompactionStats(
        total=len(rows),
        by_trigger=Counter(row["trigger"] for row in rows),
        ratio=_spread([round(row["post_tokens"] / max(row["pre_tokens"], 1), 3) for row in rows]),
        pre_tokens=_spread([row["pre_tokens"] for row in rows]),
    )
    return shapes.Stats(**_totals(totals), compactions=compactions)


def sessions(reader: Reader, limit: int, after_id: str | None, before_id: str | None, text: str) -> shapes.Sessions:
    after, before = (None if id is None else SessionReport(reader, id).row for id in (after_id, before_id))
    rows = reader.sessions(limit + 1, after, before, text)
    page = rows[:limit][:: -1 if before else 1]
    totals = reader.totals([row["key"] for row in page])
    data = [shapes.Session(**{**row, **_totals(totals[row["key"]])}) for row in page if row["key"] in totals]
    first, last = (reader.name(page[0]), reader.name(page[-1])) if page else (None, None)
    return shapes.Sessions(data=data, has_more=len(rows) > limit, first_id=first, last_id=last)


class SessionReport:
    def __init__(self, reader: Reader, id: str) -> None:
        if (row := reader.session(id)) is None:
            raise ApiError(404, f"there is no session {id!r:.220}")
        self.reader, self.row, self.key = reader, row, row["key"]

    def version(self) -> str:
        """Changes when a turn is added, ends or is charged for. One query, so it is cheap to ask often."""
        return digest(repr((self.row["updated_at"], self._sums)).encode()).hex()

    def detail(self) -> shapes.SessionDetail:
        totals, branches = _totals(self._sums), list[shapes.Branch]()
        unlisted = {turn.id: number for number, turn in enumerate(self._turns, 1)}
        for branch in self.reader.branches(self.key, self._turns):
            branches.append(
                shapes.Branch(
                    id=branch.tip.id,
                    main=not branches,
                    side=branch.tip.side,
                    turns=len(branch.turns),
                    own_turns=sorted(unlisted.pop(turn.id) for turn in branch.turns if turn.id in unlisted),
                    messages=length(branch.tip) + bool(branch.tip.reply),
                    updated_at=branch.tip.at,
                )
            )
        return shapes.SessionDetail(**{**self.row, **totals}, branches=branches)

    def turns(self, branch: str | None = None, start: int = 0) -> shapes.Turns:
        links = self.reader.leading_to(self.key, self._turn(branch)) if branch else None
        numbered = [(number, turn) for number, turn in enumerate(self._turns, 1) if not links or turn.link in links]
        rows = [
            shapes.Turn(
                **msgspec.structs.asdict(turn)
                | {"checkpoint": turn.checkpoint and turn.checkpoint.hex(), "stages": _stages(turn.stages)},
                turn=number,
                messages=length(turn),
                savings=savings(turn.cost, turn.direct_cost, turn.cost_usd, turn.direct_cost_usd),
            )
            for number, turn in numbered[start:]
        ]
        return shapes.Turns(data=rows)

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
            }
            for row in rows
        ]
        return shapes.Compactions.model_validate({"data": data})

    def history(self, branch: str | None = None) -> tuple[Turn, History]:
        """A branch's last turn, and its history with the reply."""
        turn = self._turn(branch)
        return turn, self.reader.transcript(self.row["tenant"], turn)

    def transcript(self, branch: str | None = None, start: int = 0) -> Json:
        """As `shapes.Transcript`, with the messages left as bytes."""
        turn, history = self.history(branch)
        return {"messages": history.raws[start:], "model": turn.model, **self._preamble(turn)}

    def original(self, wanted: str, branch: str | None = None) -> Json:
        _, history = self.history(branch)
        try:
            at, index, blocks = history.resolve(wanted)
        except BadRef as why:
            raise ApiError(404, str(why)) from None
        return {"ref": ref(at, index), "role": history[at].role, "content": blocks}

    def view(self, which: str | None = None, *, shadow: bool = False) -> Json:
        """As `shapes.View`."""
        turn = self._turn(which)
        stored = (shadow and turn.shadow_checkpoint) or turn.checkpoint
        checkpoint = load(self.reader.pieces([stored])[0], Checkpoint) if stored else None
        view = view_of(self.reader.as_sent(self.row["tenant"], turn), checkpoint)
        if turn.hidden:
            view = view.extended(load(self.reader.pieces([turn.hidden])[0], Hidden).rounds)
        preamble = self._preamble(turn)
        theirs = preamble.get("tools") or []
        ours = view.tools_beside({tool.get("name") for tool in theirs})
        return {
            "turn_id": turn.id,
            "model": turn.model,
            **preamble,
            **({"tools": theirs + ours} if ours else {}),
            "messages": [message.json if message.traits.marked else message.raw for message in view.messages],
            "sources": [{"ref": ref(entry.at), "origin": entry.origin} for entry in view.entries],
            "states": _states(view),
            "summary": checkpoint.summary.text if checkpoint and checkpoint.summary else None,
        }

    @cached_property
    def _sums(self) -> Json:
        if not (sums := self.reader.totals([self.key]).get(self.key)):
            raise ApiError(404, f"session {self.row['id']!r} has just been erased")
        return sums

    @cached_property
    def _turns(self) -> list[Turn]:
        return self.reader.turns(self.key)

    def _turn(self, which: str | None) -> Turn:
        """By id or number; else the main line's last."""
        turns = self._turns
        if which is None and turns:
            return self.reader.branches(self.key, turns)[0].tip
        for number, turn in enumerate(turns, 1):
            if which in (turn.id, str(number)):
                return turn
        raise ApiError(404, f"there is no turn or branch {which!r:.60}: this session has turns 1 to {len(turns)}")

    def _preamble(self, turn: Turn) -> Json:
        preamble: Json = decode(self.reader.pieces([turn.preamble])[0])
        return preamble


def _states(view: View) -> list[str]:
    states = ["archived"] * len(view.history)
    for entry in view.entries:
        if entry.origin != "carry-over" and entry.at < len(states) and states[entry.at] != "kept":
            whole = view.untouched(entry) or entry.origin == "hidden"
            whole = whole or all(
                b in entry.message.blocks or b["type"] in THINKING for b in view.history[entry.at].blocks
            )
            states[entry.at] = "kept" if whole else "stubbed"
    return states


def _totals(row: Mapping[Any, Any]) -> Json:
    summary = usage_in(row, "summary_usage")
    usd = (None, None) if row["unpriced_turns"] else (row["cost_usd"], row["direct_cost_usd"])
    saved = savings(row["cost"], row["direct_cost"], *usd)
    return {**row, "tokens": usage_in(row, "usage") + summary, "summary_tokens": summary, "savings": saved}


def savings(cost: float, direct: float, cost_usd: float | None, direct_usd: float | None) -> shapes.Savings:
    usd = None if cost_usd is None or direct_usd is None else (cost_usd, direct_usd, direct_usd - cost_usd)
    cost_usd, direct_usd, saved_usd = [round(dollars, 6) for dollars in usd] if usd else [None] * 3
    return shapes.Savings(
        cost=round(cost, 1),
        direct_cost=round(direct, 1),
        saved=round(direct - cost, 1),
        ratio=round(cost / direct, 3) if direct else None,
        cost_usd=cost_usd,
        direct_cost_usd=direct_usd,
        saved_usd=saved_usd,
    )


def _spread(values: Sequence[float]) -> shapes.Spread | None:
    return shapes.Spread(min=min(values), median=statistics.median(values), max=max(values)) if values else None


def _stages(joined: str) -> list[str]:
    return joined.split(",") if joined else []
