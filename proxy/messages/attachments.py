"""The images, documents and search results in a message, and the citations that point at them.

They count toward the API's caps. A citation names its source by position among all sources of that kind in the request,
so removing one source changes what later citations mean.
"""

import base64
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from proxy.messages.blocks import is_binary, text_of
from proxy.messages.codec import Json, canonical

KINDS = ("image", "document", "search_result", "web_search_result")
UNKNOWN_SIDE = 1 << 32  # an image that we cannot measure may be wide
PAGE_CHARS = 3_000
PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
PNG, JPEG = b"\x89PNG", b"\xff\xd8"
JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # the segments that state the size
HEADER_CHARS = 100_000  # of base64; a JPEG's size comes after its metadata

Mend = Callable[[Json], Json | None]  # gives the renumbered citation, or None to drop it

INDEX_FIELDS = {"document_index": "document", "search_result_index": "search_result"}


class Source(msgspec.Struct, frozen=True, gc=False):
    """Something that can be cited. It is identified by its content, so a copy elsewhere is the same source."""

    kind: str
    digest: bytes
    url: str | None


class Attached(msgspec.Struct, frozen=True, gc=False):
    sources: tuple[Source, ...] = ()  # in the order in which the API numbers them
    images: int = 0
    widest: int = 0  # the longest side of any image, in pixels
    pages: int = 0
    document_chars: int = 0


NOTHING = Attached()


def attached(blocks: list[Json]) -> Attached:
    if not (found := list(_attachments(blocks))):
        return NOTHING
    sides = [_longer_side(_data(block, HEADER_CHARS)) for block in found if block["type"] == "image"]
    pdfs = [block for block in found if block["type"] == "document" and is_binary(block)]
    pages = sum(len(PDF_PAGE.findall(_data(pdf))) or 1 for pdf in pdfs)  # pages in compressed objects are not seen
    citable = [block for block in found if block["type"] != "image"]
    return Attached(
        sources=tuple(map(_source, citable)),
        images=len(sides),
        widest=max(sides, default=0),
        pages=pages,
        document_chars=pages * PAGE_CHARS + sum(len(text_of(block)) for block in citable if not is_binary(block)),
    )


def _attachments(content: Any) -> Iterator[Json]:
    """Every attachment in some content, including those nested in a result or a document."""
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            if block.get("type") in KINDS:
                yield block
            inner = block["source"].get("content") if block.get("type") == "document" else block.get("content")
            if isinstance(inner, (list, dict)):
                yield from _attachments(inner)


def _source(block: Json) -> Source:
    content = canonical({key: value for key, value in block.items() if key != "cache_control"})
    url = str(block.get("url")) if block["type"] == "web_search_result" else None
    return Source(block["type"], xxh3_128_digest(content), url)


def _data(block: Json, chars: int | None = None) -> bytes:
    """The bytes of an image or a PDF. Empty for a file that is given by its id or address."""
    try:
        return base64.b64decode(block["source"].get("data", "")[:chars])
    except ValueError:
        return b""


def _longer_side(image: bytes) -> int:
    if image.startswith(PNG) and len(image) >= 24:
        return int(max(struct.unpack_from(">II", image, 16)))
    at = len(JPEG)
    while image.startswith(JPEG) and at + 9 <= len(image):
        segment, length, height, width = struct.unpack_from(">xBHxHH", image, at)
        if segment in JPEG_FRAMES:
            return int(max(height, width))
        at += 2 + length
    return UNKNOWN_SIDE


class Numbering:
    """The sources of some messages, as the API numbers them."""

    def __init__(self, sources: Iterable[Source] = ()) -> None:
        self._by_kind: dict[str, list[Source]] = defaultdict(list)
        self._copies: dict[Source, list[int]] = defaultdict(list)
        self._latest_at_url: dict[str | None, Source] = {}
        self.add(sources)

    def add(self, sources: Iterable[Source]) -> None:
        for source in sources:
            self._copies[source].append(len(self._by_kind[source.kind]))
            self._by_kind[source.kind].append(source)
            self._latest_at_url[source.url] = source

    def translate(self, citation: Json, to: "Numbering") -> Json | None:
        """Renumber a citation from this numbering to another. None if the other lacks its source."""
        for field, kind in INDEX_FIELDS.items():
            if isinstance(index := citation.get(field), int) and index >= 0:
                moved = self._move(kind, index, to)
                return None if moved is None else citation | {field: moved}
        # A web citation's index is encrypted. It is valid for as long as the search that found its page is there.
        if citation.get("type") == "web_search_result_location":
            source = self._latest_at_url.get(str(citation.get("url")))
            return None if source and not to._copies.get(source) else citation
        return citation

    def _move(self, kind: str, index: int, to: "Numbering") -> int | None:
        sources = self._by_kind[kind]
        if index >= len(sources):  # a source that the reply itself fetched, which is numbered after the request's
            return index - len(sources) + len(to._by_kind[kind])
        ours, theirs = self._copies[sources[index]], to._copies.get(sources[index])
        # Cuts take the oldest, so copies of one source are paired from the newest back.
        return theirs[max(ours.index(index) - len(ours), -len(theirs))] if theirs else None


def cites(block: Json) -> bool:
    """Whether a block has citations. In a document, `citations` is a switch and not a list."""
    return isinstance(citations := block.get("citations"), list) and bool(citations)


def mended(block: Json, mend: Mend) -> Json:
    if not cites(block):
        return block
    given = (mend(citation) if isinstance(citation, dict) else citation for citation in block["citations"])
    if staying := [citation for citation in given if citation is not None]:
        return block | {"citations": staying}
    return {key: value for key, value in block.items() if key != "citations"}
