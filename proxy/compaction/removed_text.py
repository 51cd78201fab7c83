"""Keeping text that a client has taken out of its request out of what a model wrote from that request.

A model's words cannot be built again from the request, so they are compared with it, term by term. A term is a word,
two adjacent words, a number however its digits are grouped, or the start or end of a word, which outlasts inflection.
A paraphrase is not found.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import msgspec

from proxy.compaction.checkpoint import Hidden, Summary
from proxy.messages.blocks import THINKING, is_binary, text_of
from proxy.messages.codec import Json
from proxy.messages.fingerprint import unspaced_text
from proxy.messages.request import Sent
from proxy.messages.words import words_in

STEM_CHARS = 4
SEALED = ("signature", "encrypted_content", "encrypted_index")
GROUPED_NUMBER = re.compile(r"(?<!\d)\d++(?:[ .,/-]\d++)++")
JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[nrt]")
LEFT_OUT = "[Some of this summary is left out, since the client has removed what it repeated.]"


def without_removed(summary: Summary, earlier: Sent, now: Sent) -> Summary:
    """Without each line that repeats something which `earlier` held, and `now` does not."""
    changed = earlier.history.missing_from(now.history)
    lines = [line for line in summary.text.split("\n") if line != LEFT_OUT]
    if _lost_attachment(earlier, [at for at in changed if at < summary.depth], now):
        kept = []  # we cannot read it, so any line may repeat it
    else:
        prefix = now.prefix
        old_texts = chain(_strings([each for each in earlier.prefix if each not in prefix]), _texts(earlier, changed))
        suspects = set[str]().union(*map(_terms, lines)) & set[str]().union(*map(_terms, old_texts))
        removed = _absent(suspects, chain(_texts(now, reversed(range(len(now.history)))), _strings(prefix)))
        kept = [line for line in lines if not (removed and removed & _terms(line))]
    return summary if kept == lines else msgspec.structs.replace(summary, text="\n".join([*kept, LEFT_OUT]))


def echo_is_whole(hidden: Hidden, now: Sent, at: int) -> bool:
    """Does the client's copy of a reply, at `at`, still say all that our own copy of it does?"""
    echo, ours = now.history.reply(at), [*hidden.rounds, *filter(None, [hidden.last])]
    client_calls = {block.get("id") for block in echo}
    made = [block for message in ours if message.role == "assistant" for block in message.blocks]
    others = [
        block
        for block in made
        if block["type"] not in ("text", *THINKING) and (block["type"] != "tool_use" or block["id"] in client_calls)
    ]
    # Claude Code removes a `cd` to the folder that it is in.
    words = {word for block in others for word in _words(text_of(block))} - {"cd"}
    held = chain(_texts(now, reversed(range(now.history.echo(at).stop))), _strings(now.prefix))
    return unspaced_text(made) == unspaced_text(echo) and not _absent(words, held)


def _absent(terms: set[str], texts: Iterator[str]) -> set[str]:
    while terms and (text := next(texts, None)) is not None:
        terms = terms - _terms(text)
    return terms


def _terms(text: str) -> set[str]:
    words, numbers = _words(text), (re.sub(r"\D", "", number) for number in GROUPED_NUMBER.findall(text))
    terms = {*words, *map(" ".join, pairwise(words)), *numbers}
    for word in set(words):
        if len(word) >= STEM_CHARS:
            terms.update((f"{word[:STEM_CHARS]}-", f"-{word[-STEM_CHARS:]}"))
        if len(word) == STEM_CHARS:  # its ending is within those letters
            terms.add(f"{word[:-1]}-")
    return terms


def _words(text: str) -> list[str]:
    r"""A tool often answers in JSON, whose escapes a model reads as characters. But `C:\nina` is no escape."""
    unescaped = JSON_ESCAPES.sub(lambda escapes: escapes[0].encode().decode("unicode_escape"), text)
    return words_in(text if unescaped == text else f"{text} {unescaped}")


def _texts(sent: Sent, places: Iterable[int]) -> Iterator[str]:
    return (text for at in places for text in _strings(sent.history[at].blocks))


def _strings(value: object) -> Iterator[str]:
    """All that a model can read in a piece of JSON, its keys included."""
    if isinstance(value, dict):
        if value.get("type") != "base64":
            yield from _strings([[key, each] for key, each in value.items() if key not in SEALED])
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each)
    elif value is not None:
        yield str(value)


def _lost_attachment(earlier: Sent, places: list[int], now: Sent) -> bool:
    """An image or a PDF that a person sent. Those in results do not count: agents drop old screenshots all the time."""
    sent_before = _attachments(earlier, places)
    sent_now = _attachments(now, range(len(now.history))) if sent_before else []
    return any(block not in sent_now for block in sent_before)


def _attachments(sent: Sent, places: Iterable[int]) -> list[Json]:
    return [block for at in places for block in sent.history[at].blocks if is_binary(block)]
