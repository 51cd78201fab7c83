"""What upstream limits besides tokens: learning a cap from a refusal, and the stage that keeps a view under it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from proxy.compaction.draft import REFUSED_SHARE, Draft
from proxy.compaction.fit import carried, without_early_calls, without_newest_round
from proxy.compaction.results import results
from proxy.compaction.snip import tail_cuts
from proxy.compaction.view import Entry, View
from proxy.messages import rounds
from proxy.messages.attachments import KINDS
from proxy.messages.blocks import is_binary, parts, text_block, text_of
from proxy.messages.codec import Json
from proxy.messages.errors import Cause, Overflow
from proxy.messages.message import Message

MANY_IMAGES = 20  # past this many, the API takes only smaller ones
MANY_IMAGES_SIDE = 2_000
GUESSED_SHARE = 0.9  # of what was refused. A view grows a turn at a time, so the limit is seldom far below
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
    """For `wide_images` the value is the longest side, in pixels, that many images may have. Else it is an amount."""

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
    """The cap to remember. Empty if the overflow is one of tokens, or if nothing in the messages explains it."""
    if (cause := overflow.cause) is None:
        return {}
    amount = Cap(cause, 0).amount(refused.messages)
    if cause == "wide_images":
        value = overflow.limit or MANY_IMAGES_SIDE
    elif overflow.limit and overflow.amount:
        # We may count fewer than upstream does, since a PDF can hide its pages.
        value = min(overflow.limit, overflow.limit * amount // overflow.amount)
    else:
        value = int(GUESSED_SHARE * amount)
    return {cause: value} if Cap(cause, value).exceeded(refused.messages) else {}


def over_cap(draft: Draft) -> bool:
    """Every turn asks, so this parses nothing."""
    return any(cap.exceeded(draft.messages) for cap in _caps(draft.limits.caps))


def fit_caps(draft: Draft) -> None:
    """Also where an earlier stage has brought the view just under a cap, since the next turn would cut again."""
    for cap in _caps(draft.limits.caps):
        if cap.exceeded(draft.view.messages) or cap.exceeded(draft.messages):
            _fit_older(draft, cap)
            _fit_newest(draft, cap)


def _caps(caps: Mapping[Cause, int]) -> list[Cap]:
    """A later version may have stored a cause that this one does not know."""
    return [Cap(cause, caps[cause]) for cause in AMOUNTS if cause in caps]


def _fit_older(draft: Draft, cap: Cap) -> None:
    """Attachments go first, which leaves the text around them. Rounds go if that is not enough."""
    goal = GOAL_SHARE * cap.most
    _lighten(draft, cap, goal, _user_blocks(draft, 0, _newest(draft)))
    older = cap.amount(draft.messages[draft.opening : _newest(draft)])
    # Where the excess is all in the newest round, it is no use to remove the others.
    if cap.amount(draft.messages) > goal and older > (1 - GUESSED_SHARE) * cap.most:
        cuts = tail_cuts(draft, draft.opening)
        start, room = None, goal / 2  # the rest is for the carry-over
        for cut in reversed(cuts):
            room -= cap.amount(draft.messages[cut:start])
            if start is not None and room < 0:
                break
            start = cut
        if start is not None and _rebuild(draft, cap, carried(draft, start)):
            _lighten(draft, cap, goal, _user_blocks(draft, 0, _newest(draft)))


def _fit_newest(draft: Draft, cap: Cap) -> None:
    """The model has not seen this yet, so it loses only what would have the request refused."""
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
    """Until the model has spoken, all of it is new."""
    start = rounds.last_round(draft.messages)
    return start if start < len(draft.entries) else 0


def _rebuild(draft: Draft, cap: Cap, entries: list[Entry] | None) -> bool:
    if not entries or cap.amount([entry.message for entry in entries]) >= cap.amount(draft.messages):
        return False
    draft.rebuild("snip", entries)
    return True


def _user_blocks(draft: Draft, start: int, end: int) -> list[tuple[int, int]]:
    """The position and index of each, oldest first, but for the results that go to a script."""
    messages = draft.messages
    scripts = {call for message in messages for call in message.traits.script_calls}
    return [
        (position, index)
        for position in range(start, end)
        for index, block in enumerate(messages[position].blocks if messages[position].role == "user" else [])
        if block.get("tool_use_id") not in scripts
    ]


def _lighten(draft: Draft, cap: Cap, goal: float, places: list[tuple[int, int]]) -> None:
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
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        if cap.cause == "values" and all(part["type"] == "text" for part in parts(block)):
            return block | {"content": text_of(block)}
        content = []
        for part in parts(block):
            content.append(_lighter(part, cap, where, excess) if excess > 0 else part)
            excess -= 0 if content[-1] is part else _amount_of(cap, part) - _amount_of(cap, content[-1])
        return block | {"content": content}
    if block["type"] not in KINDS or cap.cause == "values" or (cap.cause == "bytes" and not is_binary(block)):
        return block
    note = text_block(f"[This {block['type'].replace('_', ' ')} was removed to fit the window{where}]")
    return note if _amount_of(cap, note) < _amount_of(cap, block) else block


def _amount_of(cap: Cap, block: Json) -> int:
    return cap.amount([Message.make("user", [block])])
