"""What it shows that two histories hold the same replies."""

import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import islice

from proxy.messages.codec import Json
from proxy.messages.fingerprint import echoed, has_random_id, signature
from proxy.messages.history import History

VARIED_BYTES = 160  # compressed, which is about two sentences that do not repeat themselves
VARIED_REPLIES = 16  # different ones, however short


class Proof(IntEnum):
    NONE = 0
    FIRST_REPLY = 1  # it is long and varied, but an application may answer a first question from a cache of its own
    VARIED = 2  # too long and varied to coincide by chance; a scripted model can still repeat them
    RANDOM = 3  # a call id or a signature, which the API made


def proof_in(replies: Iterable[list[Json]]) -> Proof:
    """`replies` come newest first."""
    said = []
    for reply in islice(replies, VARIED_REPLIES):
        if has_random_id(reply) or signature(reply):
            return Proof.RANDOM
        said.append(echoed(reply))
    if len(said) == VARIED_REPLIES or _is_varied(said[:-1]):
        return Proof.VARIED
    return Proof.FIRST_REPLY if _is_varied(said) else Proof.NONE


def shared_replies(theirs: History, span: range, ours: History) -> Iterator[list[Json]]:
    """The different replies in this span of one history that the other holds too, newest first."""
    uncounted = {traits.id for traits in ours.traits}
    for at in theirs.reply_starts(span.stop):
        if at in span and theirs.traits[at].id in uncounted:
            uncounted.remove(theirs.traits[at].id)
            yield theirs.reply(at)


def _is_varied(said: list[bytes]) -> bool:
    return len(zlib.compress(b"".join(said))) >= VARIED_BYTES
