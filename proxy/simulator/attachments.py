"""The images, documents and search results that a block holds, and the citations that point at them."""

import base64
import re
import struct
from collections.abc import Iterator

import msgspec

from proxy.simulator.blocks import Json

PNG = b"\x89PNG\r\n\x1a\n"
PDF_PAGE = re.compile(rb"/Type\s*/Page\b")


class Attachment(msgspec.Struct, frozen=True, gc=False):
    type: str
    path: str  # From the outermost block to this one. Empty if it is that block.
    title: str = ""
    origin: str = ""  # A search result's source, or a web result's URL.
    side: int = 0  # An image's longer side, in pixels. Known for a PNG only.
    pages: int = 0
    characters: int = 0  # Toward the limit on document text.


class Citation(msgspec.Struct, frozen=True, gc=False):
    type: str  # Of the attachment that it cites.
    index: int = 0
    title: str = ""
    origin: str = ""


def read_attachments(block: object, path: str = "") -> Iterator[Attachment]:
    """In the order in which the API numbers them."""
    if not isinstance(block, dict):
        return
    title = str(block.get("title") or "")
    match block:
        case {"type": "image"}:
            yield Attachment("image", path, side=_longer_side(block))
        case {"type": "document", "source": {"type": "base64", "data": str(data)}}:
            # No PDF is parsed here: its page objects are counted, and its size stands for its text.
            pdf = _decode(data)
            yield Attachment("document", path, title, pages=len(PDF_PAGE.findall(pdf)) or 1, characters=len(pdf))
        case {"type": "document", "source": dict(source)}:
            content = source.get("data") or source.get("content")
            yield Attachment("document", path, title, characters=_citable_characters(block, content))
            yield from _inside(content, f"{path}.source.content")
        case {"type": "search_result"}:
            characters = _citable_characters(block, block.get("content"))
            yield Attachment("search_result", path, title, str(block.get("source")), characters=characters)
        case {"type": "web_search_result"}:
            characters = len(str(block.get("encrypted_content", "")))
            yield Attachment("web_search_result", path, title, str(block.get("url")), characters=characters)
        case {"content": content}:
            yield from _inside(content, f"{path}.content")


def read_citations(block: Json) -> Iterator[Citation]:
    citations = block.get("citations")
    for citation in citations if isinstance(citations, list) else ():
        match citation:
            case {"document_index": int(index)}:
                yield Citation("document", index, str(citation.get("document_title") or ""))
            case {"search_result_index": int(index)}:
                title, source = str(citation.get("title") or ""), str(citation.get("source") or "")
                yield Citation("search_result", index, title, source)
            case {"type": "web_search_result_location"}:
                yield Citation("web_search_result", origin=str(citation.get("url")))


def _inside(content: object, path: str) -> Iterator[Attachment]:
    if isinstance(content, list):
        for index, part in enumerate(content):
            yield from read_attachments(part, f"{path}.{index}")
    else:
        yield from read_attachments(content, path)


def _citable_characters(block: Json, content: object) -> int:
    match block.get("citations"), content:
        case {"enabled": True}, str(words):
            return len(words)
        case {"enabled": True}, list(parts):
            return sum(len(str(part.get("text", ""))) for part in parts if isinstance(part, dict))
        case _:
            return 0


def _longer_side(image: Json) -> int:
    match image:
        # A PNG's width and height end at byte 24, which is character 32 of its base64.
        case {"source": {"data": str(data)}} if len(head := _decode(data[:32])) == 24 and head.startswith(PNG):
            return int(max(struct.unpack(">II", head[16:])))
        case _:
            return 0


def _decode(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:  # Tests and replayed logs put filler in place of real files.
        return b""
