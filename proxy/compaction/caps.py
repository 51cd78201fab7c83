"""Caps limit a request's bytes, images and the like. This learns one from a refusal, and keeps a view under it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from proxy.compaction.draft import REFUSED_SHARE, Draft
from proxy.compaction.fit import carried, without_early_calls, without_newest_round
from proxy.compaction.results import results
from proxy.compaction.snip import tail_start
from proxy.compaction.view import Entry, View
from proxy.messages import rounds
from proxy.messages.attachments import KINDS
from proxy.messages.blocks import inner_blocks, is_binary, text_block, text_of
from proxy.messages.codec import Json
from proxy.messages.errors import Cause, Overflow
from proxy.messages.message import Message

MANY_IMAGES = 20  # with more images than this, the API limits their size
MANY_IMAGES_SIDE = 2_000
GUESSED_SHARE = 0.9  # of the refused amount. A view grows a turn at a time, so the cap is seldom far below
GOAL_SHARE = 0.5  # of a cap, so that the next cut is many turns away

AMOUNTS: dict[Cause, Callable[[Message], int]] = {
    "bytes": lambda message: len(message.raw),
    "values": lambda message: message.traits.values,
    "document_text": lambda message: message.traits.attached.document_chars,
    "media": lambda message: message.traits.attached.images + message.traits.attached.pages,
    "wide_images": lambda message: message.traits.attached.images,
}


@dataclass(frozen=True)
class Cap:
    """A limit on one cause. For `wide_images`, `value` is the longest side allowed to many images, in pixels."""

    cause: Cause
    value: int

    @property
    def most(self) -> int:
        return MANY_IMAGES if self.cause == "wide_images" else self.value

    def amount(self, messages: Sequence[Message]) -> int:
        return sum(map(AMOUNTS[self.cause], messages))

    def exceeded(self, messages: Sequence[Message]) -> bool:
        if self.cause == "wide_images" and all(each.traits.attached.widest <= self.value for each in messages):
            return False
        return self.amount(messages) > self.most


def learned_caps(overflow: Overflow, refused: View) -> dict[Cause, int]:
    """The cap that a refusal teaches. Empty if the refusal was about tokens, or if the messages do not explain it."""
    if (cause := overflow.cause) is None:
        return {}
    amount = Cap(cause, 0).amount(refused.messages)
    if cause == "wide_images":
        value = overflow.limit or MANY_IMAGES_SIDE
    elif overflow.limit and overflow.amount:
        # Scale the limit to our own count, which is lower than upstream's where a PDF hides its pages.
        value = min(overflow.limit, overflow.limit * amount // overflow.amount)
    else:
        value = int(GUESSED_SHARE * amount)
    return {cause: value} if Cap(cause, value).exceeded(refused.messages) else {}


def over_cap(draft: Draft) -> bool:
    """Whether the draft is over any known cap. This runs on every turn, so it parses nothing."""
    return any(cap.exceeded(draft.messages) for cap in _caps(draft.limits.caps))


def fit_caps(draft: Draft) -> None:
    """Bring the draft well under each cap that it exceeds, or exceeded before the earlier stages ran."""
    # Those stages may have brought it just under a cap, and then the next turn would cut again.
    for cap in _caps(draft.limits.caps):
        if cap.exceeded(draft.view.messages) or cap.exceeded(draft.messages):
            _fit_older(draft, cap)
            _fit_newest(draft, cap)


def _caps(caps: Mapping[Cause, int]) -> list[Cap]:
    """The caps that this version knows. A later version may have stored others."""
    return [Cap(cause, caps[cause]) for cause in AMOUNTS if cause in caps]


def _fit_older(draft: Draft, cap: Cap) -> None:
    """Shrink what precedes the newest round: remove attachments first, and whole rounds if that is not enough."""
    goal = GOAL_SHARE * cap.most
    _lighten(draft, cap, goal, _user_blocks(draft, 0, _newest(draft)))
    older = cap.amount(draft.messages[draft.opening : _newest(draft)])
    # Where the excess is all in the newest round, it is no use to remove the others.
    if cap.amount(draft.messages) > goal and older > (1 - GUESSED_SHARE) * cap.most:
        # The tail gets half of the goal, and the carry-over the rest.
        start = tail_start(draft, draft.opening, inf, goal / 2, lambda entry: cap.amount([entry.message]))
        if start is not None and _rebuild(draft, cap, carried(draft, start)):
            _lighten(draft, cap, goal, _user_blocks(draft, 0, _newest(draft)))


def _fit_newest(draft: Draft, cap: Cap) -> None:
    """Shrink the newest round. The model has not seen it, so it loses only what would get the request refused."""
    most: float = cap.most
    if cap.cause == "bytes" and draft.limits.trigger == "reactive":  # one file can be far over the limit
        most = min(most, REFUSED_SHARE * cap.amount(draft.view.messages))
    elif not cap.exceeded(draft.messages):
        return
    if cap.amount(draft.messages) > most:
        _rebuild(draft, cap, without_early_calls(draft, cap.amount, GOAL_SHARE * most, forced=True))
    places = _user_blocks(draft, _newest(draft), len(draft.entries))
    messages = draft.messages
    places.sort(key=lambda place: -_amount_of(cap, messages[place[0]].blocks[place[1]]))
    _lighten(draft, cap, most, places)
    if cap.cause == "bytes":
        for result in sorted(results(draft), key=lambda result: -result.chars):
            if cap.amount(draft.messages) > most:
                result.preview("fit", draft.policy.fit_preview_chars)
    calls = [message for message in draft.messages[_newest(draft) :] if message.role == "assistant"]
    if cap.exceeded(draft.messages) and cap.amount(calls) > GOAL_SHARE * cap.most:
        _rebuild(draft, cap, without_newest_round(draft))


def _newest(draft: Draft) -> int:
    """Where the newest round starts. Until the model has spoken, that is the first message."""
    start = rounds.last_round(draft.messages)
    return start if start < len(draft.entries) else 0


def _rebuild(draft: Draft, cap: Cap, entries: list[Entry] | None) -> bool:
    """Use these entries if they have less of what the cap limits. Returns whether they did."""
    if not entries or cap.amount([entry.message for entry in entries]) >= cap.amount(draft.messages):
        return False
    draft.rebuild("snip", entries)
    return True


def _user_blocks(draft: Draft, start: int, end: int) -> list[tuple[int, int]]:
    """The position and index of each block in a user message, oldest first, except results that go to a script."""
    messages = draft.messages
    scripts = {call for message in messages for call in message.traits.script_calls}
    return [
        (position, index)
        for position in range(start, end)
        for index, block in enumerate(messages[position].blocks if messages[position].role == "user" else [])
        if block.get("tool_use_id") not in scripts
    ]


def _lighten(draft: Draft, cap: Cap, goal: float, places: list[tuple[int, int]]) -> None:
    """Lighten the blocks at these places, in order, until the draft is down to `goal`."""
    excess = cap.amount(draft.messages) - goal
    for position, index in places:
        if excess <= 0:
            return
        entry = draft.entries[position]
        block = entry.message.blocks[index]
        lighter = _lighter(block, cap, draft.way_back(entry.at) if entry.origin in ("history", "kept") else "", excess)
        if lighter != block and (gain := _amount_of(cap, block) - _amount_of(cap, lighter)) > 0:
            draft.put("fit", position, entry.message.with_block(index, lighter))
            excess -= gain


def _lighter(block: Json, cap: Cap, where: str, excess: float) -> Json:
    """A block with less of what the cap limits: notes in place of attachments, or several texts joined into one."""
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        if cap.cause == "values" and all(inner["type"] == "text" for inner in inner_blocks(block)):
            return block | {"content": text_of(block)}
        content = []
        for inner in inner_blocks(block):
            content.append(_lighter(inner, cap, where, excess) if excess > 0 else inner)
            excess -= 0 if content[-1] is inner else _amount_of(cap, inner) - _amount_of(cap, content[-1])
        return block | {"content": content}
    if block["type"] not in KINDS or cap.cause == "values" or (cap.cause == "bytes" and not is_binary(block)):
        return block
    note = text_block(f"[This {block['type'].replace('_', ' ')} was removed to fit the window{where}]")
    return note if _amount_of(cap, note) < _amount_of(cap, block) else block


def _amount_of(cap: Cap, block: Json) -> int:
    return cap.amount([Message.make("user", [block])])
