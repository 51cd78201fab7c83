"""`recall_history`. It reads the history in the request, and never the store."""

from dataclasses import dataclass

import msgspec

from proxy.compaction.draft import RECALL
from proxy.messages.blocks import THINKING, inner_blocks, is_binary, result_block, text_block
from proxy.messages.codec import Json
from proxy.messages.history import BadRef, History, ref
from proxy.messages.prose import as_written, body, label, quote
from proxy.messages.tokens import BYTES_PER_TOKEN, IMAGE_TOKENS, block_tokens
from proxy.tools.finding import find

NAME = RECALL
DEFINITION: Json = {
    "name": NAME,
    "description": (
        "Read parts of this conversation that were archived, shortened or replaced by a summary. Give `ref` (m41, "
        "m41.2 for one block, or m4-m8) for the original, or `query` to find the best matching lines, with their refs "
        "and the lines around them. It returns things as they were then: for a file's present state, read the file."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "ref": {"type": "string", "description": "As named in a stub, the carry-over or a match."},
            "query": {
                "type": "string",
                "description": 'Words, a "phrase", or this|that. Ignores case and accents.',
            },
            "offset": {"type": "integer", "description": "Where to go on from, as the page before says."},
        },
    },
}
PAGE_IMAGES = 4
PDF_PAGES = 3  # a PDF cannot be cut, so it may take this many pages of the densest text
PAGE_HITS = 15


@dataclass(frozen=True)
class Block:
    """One block of the history."""

    history: History
    at: int
    ref: str
    json: Json

    @property
    def role(self) -> str:
        return self.history[self.at].role

    @property
    def description(self) -> str:
        if self.json["type"] == "tool_result":
            for earlier in reversed(range(self.at)):
                for call in self.history[earlier].blocks:
                    if call.get("id") == self.json["tool_use_id"]:
                        return f"{label(self.json)} of {call.get('name')} {quote(body(call), 120)}"
        return f"{self.role} {label(self.json)}"


@dataclass(frozen=True)
class Past:
    """All that can be recalled."""

    history: History
    progress_notes: bool = False  # thinking blocks hold notes for the user, and are read as text

    def everything(self) -> list[Block]:
        """Every block, oldest first."""
        return self._blocks(range(len(self.history)))

    def named(self, text: str) -> tuple[str, list[Block]]:
        """The usual spelling of a ref or range, and the blocks that it names."""
        if span := self.history.span(text):
            name = f"{ref(span[0])}–{ref(span[-1])}"
            if self.history.gone.issuperset(span):
                raise BadRef(f"{name} is gone: the client has dropped it from its history")
            return name, self._blocks(span)
        at, index, _ = self.history.resolve(text)
        blocks = self._blocks(range(at, at + 1))
        return ref(at, index), blocks if index is None else [blocks[index]]

    def _blocks(self, span: range) -> list[Block]:
        return [
            Block(self.history, at, ref(at, index), as_written(block, self.progress_notes))
            for at in span
            for index, block in enumerate(self.history[at].blocks)
        ]


class Arguments(msgspec.Struct):
    ref: str | None = None
    query: str | None = None
    offset: int | None = None


class BadArgument(Exception):
    pass


def recall(call: Json, past: Past, page_chars: int) -> Json:
    """Answer a call. A bad argument gets an error result that says what to do instead."""
    try:
        given = msgspec.convert(call.get("input"), Arguments, strict=False)
        offset = given.offset or 0
        if offset < 0:
            raise BadArgument("`offset` counts from 0")
        if given.query and given.query.strip():
            within = past.named(given.ref)[1] if given.ref else past.everything()
            return result_block(call, _search([(b.ref, body(b.json)) for b in within], given.query, offset, page_chars))
        if given.ref:
            return result_block(call, _page(*past.named(given.ref), offset, page_chars))
        raise BadArgument("neither `ref` nor `query` was given")
    except (BadRef, BadArgument, msgspec.ValidationError) as why:
        advice = "Do not retry this call. Give a `ref` that a stub or the carry-over names, or a `query` to find one."
        return result_block(call, f"Nothing recalled: {why}. {advice}", error=True)


def _page(name: str, blocks: list[Block], offset: int, page_chars: int) -> list[Json]:
    """One page of these blocks: their text from `offset` on, then the images and PDFs that fall within it."""
    shown = [block for block in blocks if block.json["type"] not in THINKING]
    if blocks and not shown:
        raise BadArgument(f"{name} is thinking, which cannot be recalled")
    text, images = "", []
    for block in shown:
        if len(shown) > 1:
            text += ("\n\n" if text else "") + f"[{block.ref}: {block.description}]\n"
        content = inner_blocks(block.json) if block.json["type"] == "tool_result" else [block.json]
        for position, inner in enumerate(content):
            text += "\n" if position else ""
            if is_binary(inner):
                images.append((len(text), inner))
            text += body(inner)
    if offset and offset >= len(text):
        raise BadArgument(f"{name} has only {len(text)} characters")

    images = [(start, inner) for start, inner in images if start >= offset]
    most = max(1, min(PAGE_IMAGES, page_chars // (BYTES_PER_TOKEN * IMAGE_TOKENS)))
    end = min([len(text), offset + page_chars, *(start for start, _ in images[most:])])
    if any(block_tokens(inner) > PDF_PAGES * page_chars + IMAGE_TOKENS for start, inner in images if start < end):
        raise BadArgument(f"{name} holds a document that is too large to bring back")
    more = f"; go on with offset {end}" if end < len(text) else ""
    heading = f"[{name}: {_what(shown)}; characters {offset}–{end} of {len(text)}{more}]"
    return [text_block(f"{heading}\n{text[offset:end]}"), *(inner for start, inner in images if start < end)]


def _what(blocks: list[Block]) -> str:
    if len(blocks) == 1:
        return blocks[0].description
    messages = len({block.at for block in blocks})
    return f"{blocks[0].role} message" if messages == 1 else f"{messages} messages"


def _search(texts: list[tuple[str, str]], query: str, offset: int, page_chars: int) -> str:
    hits, exact = find(texts, query)
    if not hits:
        return f"No line holds any of {quote(query, 200)}. Do not repeat this query; try other words."
    if offset >= len(hits):
        raise BadArgument(f"there are only {len(hits)} matches")
    page: list[str] = []
    for hit in hits[offset : offset + PAGE_HITS]:
        shown = hit.shown()
        if (page_chars := page_chars - len(shown) - 2) < 0 and page:
            break
        page.append(shown)
    end = offset + len(page)
    more = f"; go on with offset {end}" if end < len(hits) else ""
    caveat = "" if exact else "; none has all the words"
    return f"[Matches {offset + 1}–{end} of {len(hits)}, best first{caveat}{more}]\n" + "\n\n".join(page)
