"""How much a request may hold, besides tokens. A function per limit, in the API's words where known."""

from dataclasses import dataclass

import msgspec

from proxy.simulator.attachments import Attachment
from proxy.simulator.errors import Refusal, invalid
from proxy.simulator.prompt import Prompt

MANY_IMAGES = 20


@dataclass(slots=True)
class Limits:
    """The API does not publish the first two, so they are off until they are set."""

    json_values: int | None = None
    document_text: int | None = None  # In characters.
    media: int = 600  # Images and PDF pages together. Models with a window of 200,000 take 100.
    image_side: int = 8_000  # In pixels.
    many_image_side: int = 2_000  # In a request with more than twenty images.


def check_limits(raw: bytes, prompt: Prompt, limits: Limits) -> None:
    attachments = {
        f"messages.{at}.content.{index}{attachment.path}": attachment
        for at, message in enumerate(prompt.messages)
        for index, block in enumerate(message.blocks)
        for attachment in block.attachments
    }
    _json_values(raw, limits)
    _document_text(attachments, limits)
    _media(attachments, limits)
    _image_sides(attachments, limits)


def _json_values(raw: bytes, limits: Limits) -> None:
    if limits.json_values is None:
        return
    count, waiting = 0, [msgspec.json.decode(raw)]
    while waiting:
        value = waiting.pop()
        count += 1
        waiting += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if count > limits.json_values:
        raise invalid(
            "json_values",
            "The request body holds more JSON values than the limit. Send a request with fewer values.",
            "request_json_values_limit_exceeded",
        )


def _document_text(attachments: dict[str, Attachment], limits: Limits) -> None:
    characters = sum(attachment.characters for attachment in attachments.values())
    if limits.document_text is not None and characters > limits.document_text:
        raise invalid(
            "document_text",
            "The request's PDFs, cited documents and web search results hold too much text. Send less text.",
            "document_text_limit_exceeded",
        )


def _media(attachments: dict[str, Attachment], limits: Limits) -> None:
    pages = sum(attachment.pages for attachment in attachments.values())
    images = sum(attachment.type == "image" for attachment in attachments.values())
    if pages + images > limits.media:
        raise invalid("media", f"Too much media: {pages} document pages + {images} images > {limits.media}")


def _image_sides(attachments: dict[str, Attachment], limits: Limits) -> None:
    sides = {path: attachment.side for path, attachment in attachments.items() if attachment.type == "image"}
    many = len(sides) > MANY_IMAGES
    limit = min(limits.image_side, limits.many_image_side) if many else limits.image_side
    if paths := [path for path, side in sides.items() if side > limit]:
        raise Refusal(
            400,
            f"{paths[0]}.image.source.base64.data: At least one of the image dimensions exceed max allowed size"
            f"{' for many-image requests' if many else ''}: {limit} pixels",
            kind="image_side",
            code="image_dimensions_too_large",
            details={"max_side_length_pixels": limit, "paths": paths},
        )
