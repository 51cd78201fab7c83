"""What came in the user's role, word for word."""

from collections.abc import Iterable

from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.history import History, ref
from proxy.messages.prose import both_ends
from proxy.messages.speech import appended_at, is_notice, sounds_like_rule
from proxy.messages.tokens import IMAGE_TOKENS, text_tokens

SHORT_CHARS = 2_000
LEAST_TOKENS = 60  # of a text that is cut
LONG_TOKENS = 300  # what a long text is sure of, before any gets more
MOST_REFS = 10


def current_request(history: History, removed: range) -> tuple[str, int | None]:
    """The newest user text and its place, if it is among the removed messages."""
    for at in reversed(_spoken(history, range(removed.start, len(history)))):
        if typed := history[at].typed_texts:
            return ("\n\n".join(typed), at) if at in removed else ("", None)
    return "", None


def earlier_messages(
    history: History, removed: range, request_at: int | None, share: float, most: float
) -> tuple[str, int]:
    """The texts, and the place of the last one that is not there whole.

    Short texts come first: they are what people type, and may run over the share, up to `most`.
    """
    places = _places(history, removed, request_at)
    passing = {text for text in places if is_notice(text) and appended_at(text) is None}
    typed = [text for text in reversed(places) if text not in passing]
    shown: dict[str, str] = {}
    used = 0

    def show(text: str, tokens: float, limit: float) -> None:
        nonlocal used
        others = used - (_cost(shown[text]) if text in shown else 0)
        tokens, whole = min(tokens, limit - others), _cost(text)
        if tokens >= whole or (tokens >= LEAST_TOKENS and len(text) > SHORT_CHARS):
            keep = len(text) if tokens >= whole else int(len(text) * (tokens - 30) / whole)
            shown[text] = both_ends(text, keep, f"; see {ref(places[text][-1])}")
            used = others + _cost(shown[text])

    for text in sorted((text for text in typed if len(text) <= SHORT_CHARS), key=_need):
        show(text, float("inf"), max(share, most))
    long = [text for text in typed if len(text) > SHORT_CHARS]
    for text in long:
        show(text, LONG_TOKENS, share)
    for text in long:
        show(text, float("inf"), share)
    for text in (text for text in reversed(places) if text in passing):  # a person can type the tag too
        show(text, LONG_TOKENS, share / 2)

    entries = [f"[{_refs(places[text])}]\n{shown[text]}" for text in places if text in shown]
    if left_out := [places[text][-1] for text in reversed(typed) if text not in shown]:
        entries.append(f"[{len(left_out)} more did not fit: {_refs(left_out)}]")
    return "\n\n".join(entries), max((places[text][-1] for text in typed if shown.get(text) != text), default=-1)


def attachments(history: History, places: Iterable[int], image_room: float) -> list[Json]:
    """The documents in these user messages, and their latest images, each under its ref."""
    found = {ref(at, index): block for at in _spoken(history, places) for index, block in enumerate(history[at].blocks)}
    images = [where for where, block in found.items() if block["type"] == "image"]
    images = images[-max(1, int(image_room / IMAGE_TOKENS)) :]
    kept = {where: block for where, block in found.items() if block["type"] == "document" or where in images}
    return [part for where, block in kept.items() for part in (text_block(f"[Attached at {where}]"), block)]


def _spoken(history: History, places: Iterable[int]) -> list[int]:
    return [at for at in places if not (traits := history.traits[at]).only_results and traits.role == "user"]


def _places(history: History, removed: range, request_at: int | None) -> dict[str, list[int]]:
    """Each text and where it was said, in the order of its last saying. The current request is given apart."""
    places: dict[str, list[int]] = {}
    for at in _spoken(history, removed):
        texts = [text for text in history[at].user_texts if at != request_at or is_notice(text)]
        for index, block in enumerate(history[at].blocks):
            if block["type"] in ("image", "document"):
                texts.append(f"[{block['type']} at {ref(at, index)}]")
        for text in texts:
            places[text] = places.pop(text, [])
            places[text].append(at)
    return places


def _need(text: str) -> tuple[bool, int]:
    return not sounds_like_rule(text), len(text)


def _refs(places: list[int]) -> str:
    return ", ".join(["…"] * (len(places) > MOST_REFS) + [ref(at) for at in places[-MOST_REFS:]])


def _cost(text: str) -> int:
    return text_tokens(text) + 4
