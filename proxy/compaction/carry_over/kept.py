"""Kept rounds: removed calls and results that are repeated beside the carry-over, in their own roles."""

from collections.abc import Iterator
from itertools import groupby

from proxy.compaction.carry_over.allocator import Candidate, KeptCall, Need, Section
from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.work import Work
from proxy.compaction.results import place, preview, with_text
from proxy.compaction.view import Entry
from proxy.messages import rounds
from proxy.messages.blocks import by_code
from proxy.messages.codec import Json
from proxy.messages.history import ref
from proxy.messages.message import Message
from proxy.messages.speech import appended_at
from proxy.messages.tokens import block_tokens


def offer_round(work: Work, call: Call, section: Section, need: Need, reason: str) -> Candidate:
    """Offer a call with its result. The result can be shortened, but the call's input never is."""
    draft, result = work.draft, _still_true(work, call)

    def shorten(share: float) -> KeptCall:
        where, keep = place(draft, call.result_at, call.result_index), int(len(call.output) * share)
        return KeptCall(call, _with_text(result, preview(result, where, keep, draft.can_recall)))

    most = draft.policy.protected_tokens + block_tokens(call.block)
    return Candidate(section, call.place, KeptCall(call, result), need, reason, shorten=shorten, most=most)


def required(work: Work) -> Iterator[Candidate]:
    """Offer the calls that must stay: those that a later result will answer, and the search that loaded each tool."""
    removed = set(work.removed_calls)
    loaded = {name for call in work.calls if call not in removed for name in call.loaded_tools}
    answered_later = {block.get("tool_use_id") for entry in work.tail for block in entry.message.blocks}
    for call in (call for call in reversed(work.removed_calls) if call.result and not by_code(call.block)):
        if call.running or (call.result.get("status") == "running" and call.block["id"] in answered_later):
            yield offer_round(work, call, Section.TOOLS, Need.ALWAYS, "a later result will answer it")
        elif call.loaded_tools - loaded:
            loaded |= call.loaded_tools
            yield Candidate(Section.TOOLS, call.place, KeptCall(call, call.result), Need.ALWAYS, "it loaded tools")


def opener(work: Work) -> list[Entry]:
    """The first round of the open turn, if it was removed. With manual thinking, the turn must start with thinking."""
    draft = work.draft
    start, entries = draft.open_turn, draft.entries
    if start is None or start not in work.removed or not work.tail:
        return []
    first = next((n for n, e in enumerate(entries) if e.at == start and e.message.traits.thinking_tokens), None)
    if first is None:
        return []
    end = first + next(iter(rounds.cuts(draft.messages[first:])), 0)
    outdated = {c.block.get("id"): c for c in work.keepable if c.at == start and work.changes.outdated_by(c)}
    found: list[Entry] = []
    asked: set[str] = set()
    for entry in entries[first:end]:
        blocks = entry.message.blocks
        asked.update(block["id"] for block in blocks if block["type"] == "tool_use")
        if entry.message.role != "assistant":
            results = [block for block in blocks if block.get("tool_use_id") in asked]
            blocks = [_still_true(work, c) if (c := outdated.get(b["tool_use_id"])) else b for b in results]
        if blocks:
            found.append(Entry(entry.at, entry.message.with_blocks(blocks), "kept"))
    return found


def entries_for(work: Work, kept: list[KeptCall], first: list[Entry], split: int) -> tuple[list[Entry], list[Entry]]:
    """The kept calls as entries, a round at a time: those before message `split`, and `first` with the rest."""
    opening = {(entry.at, block.get("id")) for entry in first for block in entry.message.blocks if "id" in block}
    ids = {block.get("id") for entry in work.head + first + work.tail for block in entry.message.blocks}
    by_call = {each.call: each for each in reversed(kept) if (each.call.at, each.call.block.get("id")) not in opening}
    older: list[Entry] = []
    newer = list(first)
    for at, group in groupby(sorted(by_call, key=lambda call: call.place), lambda call: call.at):
        entries, asked, answers = older if at < split else newer, [], []
        for call in sorted(group, key=lambda call: call.block["type"] == "tool_use"):
            block, result = _with_own_id(by_call[call], ids)
            asked.append(block)
            if block["type"] in ("tool_use", "text"):
                answers.append((call.result_at, result))
            else:
                asked.append(result)
        entries.append(Entry(at, Message.make("assistant", asked), "kept"))
        for result_at, same in groupby(sorted(answers, key=lambda answer: answer[0]), lambda answer: answer[0]):
            entries.append(Entry(result_at, Message.make("user", [result for _, result in same]), "kept"))
    return older, newer


def _with_own_id(kept: KeptCall, taken: set[str | None]) -> tuple[Json, Json]:
    """The call and result, with a new id if theirs is taken. Some backends reuse ids, which the API may refuse."""
    call, id = kept.call, kept.call.block.get("id")
    if id is None or id not in taken or kept.result.get("status") == "running":
        taken.add(id)
        return call.block, kept.result
    id = f"{id}_{call.at}_{call.index}"
    return call.block | {"id": id}, kept.result | {"tool_use_id": id}


def _still_true(work: Work, call: Call) -> Json:
    """The result of a call that must stay, without any file text that a later call changed."""
    later = work.changes.outdated_by(call)
    if not later:
        return call.result
    note = f"[Its text is left out, since a later call may have changed it, last at {ref(later.at)}.]"
    start = appended_at(call.output)
    rest = call.output[start:] if start is not None else call.output if call.failed or call.running else ""
    return _with_text(call.result, f"{note}\n{rest}".rstrip())


def _with_text(result: Json, text: str) -> Json:
    return result | {"text": text} if result["type"] == "text" else with_text(result, text)
