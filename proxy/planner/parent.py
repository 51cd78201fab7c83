"""Which conversation is this? The one place that decides which earlier turn a request continues.

One key can serve many people, who start alike and get like replies. So two histories are one conversation only on
proof, and when in doubt they are strangers, which costs one cache write.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import chain, islice
from typing import NamedTuple

from proxy.messages.alignment import words_at
from proxy.messages.blocks import THINKING
from proxy.messages.codec import Json
from proxy.messages.fingerprint import echoed, fingerprint_at, has_random_id, signature
from proxy.messages.history import History
from proxy.messages.request import Request, Sent
from proxy.planner.record import Turn
from proxy.planner.steps import FindTurns, Lookup, ReadSent, Steps

LATEST_REPLIES = 3  # that are looked up: a client may add a reply of its own, or get one that did not pass through here
MOST_NOTES = 3  # messages that may differ from one speaker's request to the next's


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


@dataclass(frozen=True)
class Match:
    """A turn that the request may continue: one that made a reply in it, or an earlier try at the same history."""

    turn: Turn
    at: int  # where that turn's history ends in the request's
    is_retry: bool
    exact: bool  # the messages up to there are the same
    holds_reply: bool
    proof: Proof
    earlier: Sent | None = None  # that turn's request, if it had to be read
    differing: int = 0  # how many of the messages up to `at` that request lacks
    adds_words: bool = False  # those messages have words that the earlier request lacks


@dataclass(frozen=True)
class Lineage:
    match: Match | None
    session: str | None  # None where a new one starts
    unseen: int  # as `Turn.unseen`


class _Trust(IntEnum):
    NONE = 0
    ONCE = 1  # only one history may go on from the turn, unless the client names its session
    FULL = 2


class _Likeness(NamedTuple):
    """Ranks matches. The fields are in order of weight."""

    trust: _Trust
    same_user: bool
    fits_reply: bool
    exact: bool
    shared_messages: int
    waiting: bool


def lineage(request: Request, session: str | None) -> Steps[Lineage]:
    """`session` is the one that the client names."""
    found = yield from _Search(request, session, stored=False).steps()
    if found.match and _cannot_be_bettered(found.match, request):
        return found
    # Another replica, or this one before a restart, may know more.
    return (yield from _Search(request, session, stored=True).steps())


def _cannot_be_bettered(match: Match, request: Request) -> bool:
    """A text reply can recur within a conversation, so it settles the parent only beside the very same messages."""
    is_unique = match.exact or has_random_id(request.history.reply(match.at))
    is_proven = match.proof == Proof.RANDOM and match.turn.user == request.user
    return is_unique and is_proven and _made_last_reply(match, request)


def _made_last_reply(match: Match, request: Request) -> bool:
    return match.holds_reply and match.at >= next(request.history.reply_starts(len(request.history)), 0)


def _compared(match: Match, earlier: Sent, ours: History) -> Match:
    differing = [at for at in ours.missing_from(earlier.history) if at < match.at]
    replaced = earlier.history.missing_from(ours)
    adds_words = not words_at(ours, differing) <= words_at(earlier.history, replaced)
    return replace(match, earlier=earlier, differing=len(differing), adds_words=adds_words)


class _Search:
    def __init__(self, request: Request, session: str | None, *, stored: bool) -> None:
        self._request, self._history, self._session, self._stored = request, request.history, session, stored

    def steps(self) -> Steps[Lineage]:
        """Tries each place at which an earlier history may end, from the last."""
        history, unseen = self._history, len(self._history)
        on_chain = yield from self._find("link", history.links[::-1])
        depth = on_chain[0].depth if on_chain else 0
        replies = list(islice(history.reply_starts(len(history)), LATEST_REPLIES))
        # Where the longest history that is the same ends, and at each later reply. At least once, for earlier tries.
        places = {*replies[:1], *(at for at in [*replies, depth] if depth <= at < len(history))} or {0}
        for at in sorted(places, reverse=True):
            candidates = [(turn, at) for turn in (yield from self._ending_at(at, on_chain))]
            if depth == len(history) and at == max(places):
                candidates += [(turn, depth) for turn in on_chain if turn.user == self._request.user]
            matches = []
            for turn, end in candidates:
                matches.append((yield from self._match(turn, end)))
            if best := (yield from self._best(matches)):
                return Lineage(best, (yield from self._session_after(best)), best.turn.unseen)
            # A turn with too little proof starts a new session. Its replies so far still count toward the next turn's.
            unseen = min([unseen, *(match.turn.unseen for match in matches if match.holds_reply or match.exact)])
        return Lineage(None, self._session, unseen)

    def _ending_at(self, at: int, on_chain: list[Turn]) -> Steps[list[Turn]]:
        """The turns whose history is the same up to here, and those that made the reply here."""
        turns = [turn for turn in on_chain if turn.depth == at]
        if not self._history.echo(at):
            return turns
        wanted = fingerprint_at(self._history, at)
        if not any(turn.fingerprint == wanted and turn.user == self._request.user for turn in turns):
            turns += yield from self._find("fingerprint", [wanted])
        return list({turn.id: turn for turn in turns}.values())

    def _match(self, turn: Turn, at: int) -> Steps[Match]:
        history, echo = self._history, self._history.reply(at)
        exact = turn.depth == at and turn.link == history.links[at - 1]
        holds_reply = bool(echo) and turn.fingerprint == fingerprint_at(history, at)
        if turn.signature != signature(echo):  # then it is another turn's, and proves nothing of this one
            echo = [block for block in echo if block["type"] not in THINKING]
        newest = [echo] if holds_reply else []
        match = Match(turn, at, at == len(history), exact, holds_reply, proof_in(newest))
        if match.proof == Proof.RANDOM:
            return match
        # Replies from before we met the conversation prove nothing: they may be examples that all users are shown.
        seen = range(turn.unseen, turn.length)
        if exact:
            theirs = history.with_gaps(turn.gaps)
        elif (seen or match.proof) and (earlier := (yield ReadSent(history.tenant, turn.id))):
            theirs, match = earlier.history, _compared(match, earlier, history)
        else:
            return replace(match, proof=Proof.NONE)
        return replace(match, proof=proof_in(chain(newest, shared_replies(theirs, seen, history))))

    def _best(self, matches: list[Match]) -> Steps[Match | None]:
        trusted = [(match, trust) for match in matches if (trust := self._trust(match, matches))]
        if not trusted:
            return None
        if len(trusted) == 1 and trusted[0][1] == _Trust.FULL:
            return trusted[0][0]
        ranked = []
        for match, trust in trusted:
            likeness = _Likeness(
                trust=trust,
                same_user=match.turn.user == self._request.user,
                fits_reply=match.holds_reply or match.is_retry,
                exact=match.exact,
                shared_messages=-match.differing,
                waiting=(yield from self._is_waiting(match, matches)),
            )
            ranked.append((likeness, match))
        likeness, best = max(ranked, key=lambda each: (each[0], each[1].is_retry, each[1].turn.at))
        twins = {match.turn.session for other, match in ranked if other == likeness}
        # Of a named user's look-alikes any will do. With no name, a guess could join two people.
        is_clear = likeness.waiting and (len(twins) == 1 or self._is_own(best))
        return best if likeness.trust == _Trust.FULL or is_clear or self._session else None

    def _trust(self, match: Match, rivals: list[Match]) -> _Trust:
        turn, request, proof = match.turn, self._request, match.proof
        same_user, same_prefix = turn.user == request.user, turn.prefix == request.prefix.digest
        regenerates = match.is_retry and turn.parent and same_prefix
        if proof == Proof.RANDOM or (self._is_own(match) and (proof or regenerates)):
            return _Trust.FULL
        # Replies that several conversations were given have coincided, however long they are.
        if len({each.turn.session for each in rivals if each.holds_reply and each.proof >= proof}) > 1:
            proof = Proof.NONE
        # In a group chat the speaker changes, and perhaps a note or the time, but not what people have said.
        next_speaker = _made_last_reply(match, request) and match.differing <= min(MOST_NOTES, match.at // 3)
        if proof == Proof.VARIED and (same_user or next_speaker):
            return _Trust.FULL
        if not proof:
            alike = match.exact and same_user and same_prefix
        else:
            alike = not match.adds_words if same_user else match.exact and same_prefix
        return _Trust.ONCE if alike and self._session in (None, turn.session) else _Trust.NONE

    def _is_own(self, match: Match) -> bool:
        return self._request.user is not None and match.turn.user == self._request.user

    def _is_waiting(self, match: Match, rivals: list[Match]) -> Steps[bool]:
        """Is the turn still open? Nobody has gone on from it; or it is the latest try, and got no answer."""
        if not match.is_retry:
            return not (yield from self._continuations(match.turn))
        other_tries = [each.turn for each in rivals if each.is_retry and each is not match]
        return match.turn.fingerprint is None and all(other.at < match.turn.at for other in other_tries)

    def _session_after(self, match: Match) -> Steps[str | None]:
        """A speaker may change. But one who forks a turn that another user has continued gets a new session."""
        if self._session or (match.turn.user == self._request.user and match.proof == Proof.RANDOM):
            return self._session or match.turn.session
        users = {child.user for child in (yield from self._continuations(match.turn))}
        return None if users and self._request.user not in users else match.turn.session

    def _continuations(self, turn: Turn) -> Steps[list[Turn]]:
        children = yield from self._find("parent", [turn.id])
        return [child for child in children if child.status in (None, 200) and not child.side]

    def _find(self, field: Lookup, values: list[bytes] | list[str]) -> Steps[list[Turn]]:
        found: list[Turn] = yield FindTurns(field, values, self._request.user, self._stored)
        return found
