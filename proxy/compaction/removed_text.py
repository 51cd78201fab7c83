"""Keeping text that a client has taken out of its request out of what a model wrote from that request.

A model's words cannot be built again from the request, so they are compared with it, term by term. A term is a word,
two adjacent words, or the start or end of a word, which outlasts inflection. A paraphrase is not found.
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
LEAST_INPUT_CHARS = 3  # of a word that counts in a call's input, from which Claude Code removes a leading `cd`
JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[nrt]")
LEFT_OUT = "[Some of this summary is left out, since the client has removed what it repeated.]"


def without_removed(summary: Summary, earlier: Sent, now: Sent) -> Summary:
    """Without each line that repeats something which `earlier` held, and `now` does not."""
    staying = {traits.id for traits in now.history.traits}
    changed = [at for at, traits in enumerate(earlier.history.traits) if traits.id not in staying]
    lines = [line for line in summary.text.split("\n") if line != LEFT_OUT]
    if _lost_attachment(earlier, [at for at in changed if at < summary.depth], now):
        kept = []  # we cannot read it, so any line may repeat it
    else:
        old_texts = _texts(earlier, changed, with_system=earlier.system != now.system)
        suspects = set[str]().union(*map(_terms, lines)) & set[str]().union(*map(_terms, old_texts))
        removed = _absent(suspects, _texts(now, reversed(range(len(now.history)))))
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
    words = {word for block in others for word in _words(text_of(block)) if len(word) >= LEAST_INPUT_CHARS}
    held = _texts(now, reversed(range(now.history.echo(at).stop)))
    return unspaced_text(made) == unspaced_text(echo) and not _absent(words, held)


def _absent(terms: set[str], texts: Iterator[str]) -> set[str]:
    while terms and (text := next(texts, None)) is not None:
        terms = terms - _terms(text)
    return terms


def _terms(text: str) -> set[str]:
    words = _words(text)
    stems = ((word[:STEM_CHARS], word[-STEM_CHARS:]) for word in set(words))
    return {*words, *map(" ".join, pairwise(words)), *chain.from_iterable(stems)}


def _words(text: str) -> list[str]:
    """A tool often answers in JSON, whose escapes a model reads as the characters that they stand for."""
    return words_in(JSON_ESCAPES.sub(lambda escapes: escapes[0].encode().decode("unicode_escape"), text))


def _texts(sent: Sent, places: Iterable[int], *, with_system: bool = True) -> Iterator[str]:
    blocks = (block for at in places for block in sent.history[at].blocks)
    for block in chain(sent.system if with_system else [], blocks):
        yield str(block.get("thinking", "")) if block["type"] == "thinking" else text_of(block)


def _lost_attachment(earlier: Sent, places: list[int], now: Sent) -> bool:
    """An image or a PDF that a person sent. Those in results do not count: agents drop old screenshots all the time."""
    sent_before = _attachments(earlier, places)
    sent_now = _attachments(now, range(len(now.history))) if sent_before else []
    return any(block not in sent_now for block in sent_before)


def _attachments(sent: Sent, places: Iterable[int]) -> list[Json]:
    return [block for at in places for block in sent.history[at].blocks if is_binary(block)]
