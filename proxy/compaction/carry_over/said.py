"""What came in the user's role, word for word."""

import re

from proxy.messages.codec import Json
from proxy.messages.history import History, ref
from proxy.messages.prose import both_ends
from proxy.messages.tokens import text_tokens

NOTICE = re.compile(r"\s*<(\w+[-_](reminder|notification)|(local-)?command-\w+)>.*</[\w-]+>\s*", re.DOTALL)
SHORT_CHARS = 2_000
LEAST_TOKENS = 60  # of a text that is cut
LONG_TOKENS = 300  # what a long text is sure of, before any gets more


def user_texts(history: History, at: int) -> list[str]:
    if history.traits[at].role != "user":
        return []
    return [block["text"] for block in history[at].blocks if block["type"] == "text"]


def typed_texts(history: History, at: int) -> list[str]:
    return [text for text in user_texts(history, at) if not NOTICE.fullmatch(text)]


def current_request(history: History, removed: range) -> tuple[str, int | None]:
    """The newest user text and its place, if it is among the removed messages."""
    for at in reversed(range(removed.start, len(history))):
        if typed := typed_texts(history, at):
            return ("\n\n".join(typed), at) if at in removed else ("", None)
    return "", None


def earlier_messages(history: History, removed: range, request_at: int | None, share: float, most: float) -> str:
    """Short texts first: they are what people type, and may run over the share, up to `most`."""
    latest: dict[str, int] = {}  # a text that was repeated is given once
    for at in removed:
        for text in user_texts(history, at) if at != request_at else []:
            latest.pop(text, None)
            latest[text] = at
        if history.traits[at].role == "user":
            attached = [(i, b["type"]) for i, b in enumerate(history[at].blocks) if b["type"] in ("image", "document")]
            latest |= {f"[{kind} at {ref(at, index)}]": at for index, kind in attached}
    newest_first = list(reversed(latest))
    notices = [text for text in newest_first if NOTICE.fullmatch(text)]
    typed = [text for text in newest_first if not NOTICE.fullmatch(text)]

    shown: dict[str, str] = {}
    used = 0

    def show(text: str, tokens: float, limit: float) -> None:
        nonlocal used
        others = used - (_cost(shown[text]) if text in shown else 0)
        tokens, whole = min(tokens, limit - others), _cost(text)
        if tokens >= whole or (tokens >= LEAST_TOKENS and len(text) > SHORT_CHARS):
            keep = len(text) if tokens >= whole else int(len(text) * (tokens - 30) / whole)
            shown[text] = both_ends(text, keep, f"; see {ref(latest[text])}")
            used = others + _cost(shown[text])

    for text in sorted((text for text in typed if len(text) <= SHORT_CHARS), key=len):
        show(text, float("inf"), max(share, most))
    long = [text for text in typed if len(text) > SHORT_CHARS]
    for text in long:
        show(text, LONG_TOKENS, share)
    for text in long:
        show(text, float("inf"), share)
    for text in notices:  # a person can type the tag too, so they go only for want of room
        show(text, LONG_TOKENS, min(share, used + share / 10) if used < share / 2 else 0)

    entries = [f"[{ref(at)}]\n{shown[text]}" for text, at in latest.items() if text in shown]
    if left_out := [ref(latest[text]) for text in typed if text not in shown]:
        entries.append(f"[{len(left_out)} more did not fit. The latest: {', '.join(left_out[:10])}]")
    return "\n\n".join(entries)


def documents(history: History, removed: range) -> list[Json]:
    """With no recall, a user's document could not be had back."""
    users = [history[at] for at in removed if history.traits[at].role == "user"]
    return [block for message in users for block in message.blocks if block["type"] == "document"]


def _cost(text: str) -> int:
    return text_tokens(text) + 4
