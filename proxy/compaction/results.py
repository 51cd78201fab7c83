"""The tool results in a draft, and how one is replaced. Spill, stub and fit share this."""

from dataclasses import dataclass

from propcache import cached_property

from proxy.compaction.draft import Draft, Limits
from proxy.messages import rounds
from proxy.messages.blocks import by_code, inner_blocks, text_block, text_of
from proxy.messages.codec import Json
from proxy.messages.history import History, ref
from proxy.messages.prose import ends
from proxy.messages.speech import appended_at
from proxy.messages.tokens import block_tokens, text_tokens

STUB = "[Earlier tool result "
PREVIEW = "<persisted-output>"
WITH_REF = (f"{STUB}saved at ", f"{PREVIEW}\nThe whole result ")  # how each starts when it names a ref
HOW_TO_RECALL = " recall_history returns it, a page at a time."
APPENDED_CHARS = 4_000
REPLACEABLE = ("text", "image", "document", "search_result")  # a tool_reference, or an unknown block, must stay


@dataclass
class Result:
    """One tool result in a draft. `seen` says whether the model has already read it."""

    draft: Draft
    position: int
    index: int
    block: Json
    call: Json
    seen: bool

    @cached_property
    def tokens(self) -> int:
        return sum(block_tokens(inner) for inner in inner_blocks(self.block) if inner["type"] in REPLACEABLE)

    @cached_property
    def chars(self) -> int:
        return len(text_of(self.block))

    @cached_property
    def _original(self) -> tuple[str | None, Json]:
        """Where the whole result can be found, and that result. The proxy's own results are in no history."""
        at, history = self.draft.entries[self.position].at, self.draft.history
        for index, block in enumerate(history[at].blocks if at < len(history) else []):
            if block.get("tool_use_id") == self.block["tool_use_id"]:
                return place(self.draft, at, index), block
        return "the history, for the same call to fetch again", self.block

    def stub(self) -> None:
        where, block = self._original
        self._replace("stub", _stub(block, where, self.call))

    def preview(self, stage: str, keep: int) -> None:
        where, block = self._original
        self._replace(stage, preview(block, where, keep, self.draft.can_recall))

    def _replace(self, stage: str, text: str) -> None:
        if text_tokens(text) + 1 < self.tokens:
            message = self.draft.entries[self.position].message
            self.draft.put(stage, self.position, message.with_block(self.index, with_text(self.block, text)))


def results(draft: Draft) -> list[Result]:
    """The results that may be shortened, oldest first: all but a script's, and recalled pages not yet seen."""
    messages = draft.messages
    newest = rounds.last_round(messages)
    ours = {tool["name"] for tool in draft.tools}
    calls, found = {}, []
    for position in range(rounds.server_start(messages), len(messages)):
        for index, block in enumerate(messages[position].blocks):
            if block["type"] == "tool_use":
                calls[block["id"]] = block
            elif block["type"] == "tool_result":
                call, seen = calls.get(block["tool_use_id"], {}), position < newest
                if not by_code(call) and (seen or call.get("name") not in ours):
                    found.append(Result(draft, position, index, block, call, seen))
    return found


def shortened_like(ours: Json, history: History, at: int, index: int, limits: Limits) -> Json:
    """Shorten a result of the history in the same way as `ours`, the stub or preview of its earlier form."""
    block, shown, policy = history[at].blocks[index], text_of(ours), limits.policy
    where = ref(at, index) if shown.startswith(WITH_REF) else None
    if shown.startswith(STUB):
        calls = history.reply(next(history.reply_starts(at), at))
        text = _stub(block, where, next((call for call in calls if call.get("id") == block["tool_use_id"]), {}))
    elif shown.startswith(PREVIEW):
        keep = policy.spill_preview_chars if len(shown) > policy.spill_preview_chars else policy.fit_preview_chars
        text = preview(block, where, keep, can_recall=HOW_TO_RECALL in shown)
    else:  # `ours` only lost attachments to a cap, and the next cut removes them again
        return block
    return with_text(block, text) if text_tokens(text) < block_tokens(block) else block


def result_file(history: History, at: int, index: int) -> str:
    """The name of the file for a result. It includes the message's link, so that forks do not share a file."""
    return f"{ref(at, index)}-{history.links[at].hex()[:8]}.txt"


def transcript_file(history: History) -> str:
    return f"transcript-{history.links[-1].hex()[:8]}.md"


def place(draft: Draft, at: int, index: int) -> str | None:
    """Where the model can find a whole result. None if it has no way to."""
    if folder := draft.limits.folder:
        return f"{ref(at, index)} (file {folder}/{result_file(draft.history, at, index)})"
    return ref(at, index) if draft.can_recall else None


def preview(block: Json, where: str | None, keep: int, can_recall: bool) -> str:
    """The text that replaces a result: about `keep` characters of its start and end, and where the rest is."""
    text = text_of(block)
    if where:
        head = f"The whole result ({_size(block)}) is saved at {where}.{HOW_TO_RECALL if can_recall else ''}"
    else:
        head = f"Only the start and the end of this result ({_size(block)}) fit here."
    # An error or a verdict is most often at the end, and so is what the user typed while the tool ran.
    appended = appended_at(text)
    last = max(keep // 4, 0 if appended is None else min(len(text) - appended, APPENDED_CHARS))
    start, end = ends(text, keep - keep // 4, last)
    shown = text if start == text else f"{start}\n[…]\n{end}"
    return f"{PREVIEW}\n{head}\n\n{shown}\n</persisted-output>"


def with_text(result: Json, text: str) -> Json:
    staying = [inner for inner in inner_blocks(result) if inner["type"] not in REPLACEABLE]
    return result | {"content": [text_block(text), *staying] if staying else text}


def _stub(block: Json, where: str | None, call: Json) -> str:
    status = ", an error" if block.get("is_error") else ""
    fate = f"saved at {where}" if where else "removed"
    return f"{STUB}{fate}: {call.get('name', 'tool')}, {_size(block)}{status}]"


def _size(block: Json) -> str:
    images = sum(inner["type"] == "image" for inner in inner_blocks(block))
    noun = "image" if images == 1 else "images"
    return f"{len(text_of(block)):,} characters" + (f", {images} {noun}" if images else "")
