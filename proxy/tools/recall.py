"""`recall_history`. It reads the history in the request, so it cannot expire or cross tenants."""

import msgspec

from proxy.compaction.draft import RECALL
from proxy.messages.blocks import THINKING, is_binary, parts, text_block
from proxy.messages.codec import Json
from proxy.messages.history import BadRef, History, ref
from proxy.messages.prose import as_written, body, label, quote
from proxy.messages.tokens import BYTES_PER_TOKEN, IMAGE_TOKENS, block_tokens
from proxy.tools.answer import answer
from proxy.tools.finding import find

NAME = RECALL
DEFINITION: Json = {
    "name": NAME,
    "description": (
        "Read parts of this conversation that were archived or shortened. Give `ref` (such as m41, or m41.2 for one "
        "block) for the original, or `query` to find the best matching lines, with their refs and the lines around "
        "them. It returns things as they were then: for a file's present state, read the file."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "ref": {"type": "string", "description": "A message or block, as named in a stub or the carry-over."},
            "query": {"type": "string", "description": "A few words. Case and accents are ignored."},
            "offset": {"type": "integer", "description": "Where to go on from, as the page before says."},
        },
    },
}
PAGE_IMAGES = 4
PDF_PAGES = 3  # a PDF cannot be cut, so it may take this many pages of the densest text
PAGE_HITS = 15


class Arguments(msgspec.Struct):
    ref: str | None = None
    query: str | None = None
    offset: int | None = None


class BadArgument(Exception):
    pass


def recall(call: Json, history: History, page_chars: int, *, progress_notes: bool = False) -> Json:
    """With `progress_notes`, the request's thinking blocks hold notes for the user, and are read as text."""
    try:
        given = msgspec.convert(call.get("input"), Arguments, strict=False)
        offset = given.offset or 0
        if offset < 0:
            raise BadArgument("`offset` counts from 0")
        if given.query and given.query.strip():
            return answer(call, _search(_texts(history, given.ref, progress_notes), given.query, offset, page_chars))
        if given.ref:
            return answer(call, _page(history, given.ref, offset, page_chars, progress_notes))
        raise BadArgument("neither `ref` nor `query` was given")
    except (BadRef, BadArgument, msgspec.ValidationError) as why:
        advice = "Do not retry this call. Give a `ref` that a stub or the carry-over names, or a `query` to find one."
        return answer(call, f"Nothing recalled: {why}. {advice}", error=True)


def _page(history: History, wanted: str, offset: int, page_chars: int, progress_notes: bool) -> list[Json]:
    at, index, blocks = history.resolve(wanted)
    blocks = [as_written(block, progress_notes) for block in blocks]
    shown = [(n, block) for n, block in enumerate(blocks, index or 0) if block["type"] not in THINKING]
    if blocks and not shown:
        raise BadArgument(f"{ref(at, index)} is thinking, which cannot be recalled")
    text, images = "", []
    for number, block in shown:
        if len(shown) > 1:
            text += f"{chr(10) * 2 * bool(text)}[{ref(at, number)}: {_describe(history, at, block)}]\n"
        for position, part in enumerate(parts(block) if block["type"] == "tool_result" else [block]):
            text += "\n" * bool(position)
            images += [(len(text), part)] * is_binary(part)
            text += body(part)
    if offset and offset >= len(text):
        raise BadArgument(f"{ref(at, index)} has only {len(text)} characters")

    images = [(start, part) for start, part in images if start >= offset]
    most = max(1, min(PAGE_IMAGES, page_chars // (BYTES_PER_TOKEN * IMAGE_TOKENS)))
    end = min([len(text), offset + page_chars, *(start for start, _ in images[most:])])
    if any(block_tokens(part) > PDF_PAGES * page_chars + IMAGE_TOKENS for start, part in images if start < end):
        raise BadArgument(f"{ref(at, index)} holds a document that is too large to bring back")
    what = _describe(history, at, shown[0][1]) if len(shown) == 1 else f"{history[at].role} message"
    more = f"; go on with offset {end}" if end < len(text) else ""
    heading = f"[{ref(at, index)}: {what}; characters {offset}–{end} of {len(text)}{more}]"
    return [text_block(f"{heading}\n{text[offset:end]}"), *(part for start, part in images if start < end)]


def _describe(history: History, at: int, block: Json) -> str:
    if block["type"] == "tool_result":
        for earlier in reversed(range(at)):
            for call in history[earlier].blocks:
                if call.get("id") == block["tool_use_id"]:
                    return f"{label(block)} of {call.get('name')} {quote(body(call), 120)}"
    return f"{history[at].role} {label(block)}"


def _texts(history: History, within: str | None, progress_notes: bool) -> list[tuple[str, str]]:
    """Each block's ref and text."""
    if within:
        at, index, blocks = history.resolve(within)
        found = [(ref(at, n), block) for n, block in enumerate(blocks, index or 0)]
    else:
        found = [(ref(at, n), block) for at, message in enumerate(history) for n, block in enumerate(message.blocks)]
    return [(where, body(as_written(block, progress_notes))) for where, block in found]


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
