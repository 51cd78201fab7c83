"""Which conversation is this? The one place that decides which earlier turn a request continues.

One key can serve many people, who start alike and get like replies. So two histories are one conversation only on
proof, and when in doubt they are strangers, which costs one cache write.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, islice

from proxy.messages.codec import Json
from proxy.messages.fingerprint import echoed, fingerprint_at, has_random_id, signature
from proxy.messages.request import Request, Sent
from proxy.planner.record import Turn
from proxy.planner.steps import FindTurns, Lookup, ReadSent, Steps

LATEST_REPLIES = 3  # that are looked up: a client may add a reply of its own, or get one that did not pass through here
VARIED_BYTES = 160  # compressed, which is about two sentences that do not repeat themselves
VARIED_REPLIES = 16  # different ones, however short
WEIGHED_BYTES = 1_000  # of each reply


class Proof(IntEnum):
    NONE = 0
    FIRST_REPLY = 1  # long and varied; but an application may answer a first question from a cache of its own
    FULL = 2


@dataclass(frozen=True)
class Match:
    """A turn that the request may continue: one that made a reply in it, or an earlier try at the same history."""

    turn: Turn
    at: int  # where that turn's history ends in the request's
    exact: bool  # the messages up to there are the same
    holds_reply: bool
    proof: Proof
    earlier: Sent | None  # that turn's request, if it had to be read


@dataclass(frozen=True)
class Lineage:
    match: Match | None
    session: str | None  # None where a new one starts
    unseen: int  # as `Turn.unseen`


def lineage(request: Request, session: str | None) -> Steps[Lineage]:
    """`session` is the one that the client names."""
    found = yield from _Search(request, session, stored=False).steps()
    match, history = found.match, request.history
    if match and match.proof == Proof.FULL and match.turn.user == request.user:
        newest_reply = next(history.reply_starts(len(history)), 0)
        if match.holds_reply and match.at >= newest_reply:
            return found
    # Another replica, or this one before a restart, may know more.
    return (yield from _Search(request, session, stored=True).steps())


class _Search:
    def __init__(self, request: Request, session: str | None, *, stored: bool) -> None:
        self._request, self._history, self._session, self._stored = request, request.history, session, stored
        self._children: dict[str, list[Turn]] = {}

    def steps(self) -> Steps[Lineage]:
        history, unseen = self._history, len(self._history)
        on_chain = yield from self._find("link", history.links[::-1])
        depth = on_chain[0].depth if on_chain else 0
        retried = [turn for turn in on_chain if depth == len(history) and turn.user == self._request.user]
        replies = list(islice(history.reply_starts(len(history)), LATEST_REPLIES))
        places = {at for at in [*replies, depth] if depth <= at < len(history)} | set(replies[:1])
        for at in sorted(places | {0}, reverse=True):
            turns = [turn for turn in on_chain if turn.depth == at]
            if at in replies:
                turns += yield from self._find("fingerprint", [fingerprint_at(history, at)])
            matches = []
            for turn in {turn.id: turn for turn in turns}.values():
                matches.append((yield from self._match(turn, at)))
            for turn in retried:
                matches.append((yield from self._match(turn, len(history))))
            retried = []
            if best := (yield from self._best(matches)):
                return Lineage(best, (yield from self._session_after(best)), best.turn.unseen)
            # Short replies add up to proof only over several turns, so strangers go on counting them.
            unseen = min([unseen, *(match.turn.unseen for match in matches if match.holds_reply)])
        return Lineage(None, self._session, unseen)

    def _match(self, turn: Turn, at: int) -> Steps[Match]:
        history = self._history
        exact = turn.depth == at and turn.link == history.links[at - 1]
        echo = history.reply(at)
        holds_reply = bool(echo) and turn.fingerprint == fingerprint_at(history, at)
        if holds_reply and turn.signature and turn.signature == signature(echo):
            return Match(turn, at, exact, holds_reply, Proof.FULL, None)
        newest = [[block for block in echo if block["type"] in ("text", "tool_use")]] if holds_reply else []
        if has_random_id(echo) and holds_reply:
            return Match(turn, at, exact, holds_reply, Proof.FULL, None)
        earlier = None
        if not exact and turn.length > turn.unseen:
            earlier = yield ReadSent(history.tenant, turn.id)
        proof = _proof(chain(newest, self._shared_replies(turn, exact, earlier)))
        return Match(turn, at, exact, holds_reply, proof, earlier)

    def _shared_replies(self, turn: Turn, exact: bool, earlier: Sent | None) -> Iterator[list[Json]]:
        """The different replies that both histories hold, newest first.

        Those from before we met the conversation prove nothing: they may be examples that all users are shown.
        """
        if not (exact or earlier):
            return
        theirs = earlier.history if earlier else self._history.with_gaps(turn.gaps)
        uncounted = {traits.id for traits in self._history.traits}
        for at in theirs.reply_starts(turn.length):
            if at >= turn.unseen and theirs.traits[at].id in uncounted:
                uncounted.remove(theirs.traits[at].id)
                yield theirs.reply(at)

    def _best(self, matches: list[Match]) -> Steps[Match | None]:
        matches = [match for match in matches if self._is_plausible(match)]
        if len(matches) == 1 and matches[0].proof == Proof.FULL:
            return matches[0]
        waiting = set()
        for match in matches:
            if (yield from self._is_waiting(match)):
                waiting.add(match.turn.id)
        ours = {traits.id for traits in self._history.traits}

        def standing(match: Match) -> tuple[object, ...]:
            turn, is_retry = match.turn, match.at == len(self._history)
            differences = sum(traits.id not in ours for traits in match.earlier.history.traits) if match.earlier else 0
            likeness = turn.user == self._request.user, match.exact, match.holds_reply or is_retry, -differences
            return match.proof == Proof.FULL, *likeness, turn.id in waiting, is_retry, turn.at

        ranked = sorted(matches, key=standing, reverse=True)
        if not ranked or ranked[0].proof == Proof.FULL or self._session:
            return next(iter(ranked), None)
        twins = {each.turn.session for each in ranked if standing(each)[:-2] == standing(ranked[0])[:-2]}
        # Of a named user's look-alikes any will do. With no name, a guess could join two people.
        is_clear = len(twins) == 1 or (self._request.user is not None and ranked[0].turn.user == self._request.user)
        return ranked[0] if ranked[0].turn.id in waiting and is_clear else None

    def _is_plausible(self, match: Match) -> bool:
        turn, request = match.turn, self._request
        if match.proof == Proof.FULL:
            return True
        if self._session not in (None, turn.session):
            return False
        if match.proof == Proof.FIRST_REPLY:
            return match.exact or turn.user == request.user
        return match.exact and turn.user == request.user and turn.system == request.preamble.system

    def _is_waiting(self, match: Match) -> Steps[bool]:
        """Nobody has gone on from this turn; or, for an earlier try at this request, it got no answer."""
        if match.at == len(self._history):
            return match.turn.fingerprint is None
        return not (yield from self._continuations(match.turn))

    def _session_after(self, match: Match) -> Steps[str | None]:
        """A speaker may change. But a second person who forks a turn, as of a shared chat, gets a new session."""
        if self._session or match.turn.user == self._request.user:
            return self._session or match.turn.session
        users = {child.user for child in (yield from self._continuations(match.turn))}
        return None if users and self._request.user not in users else match.turn.session

    def _continuations(self, turn: Turn) -> Steps[list[Turn]]:
        if turn.id not in self._children:
            found = yield from self._find("parent", [turn.id])
            self._children[turn.id] = [child for child in found if child.status in (None, 200) and not child.side]
        return self._children[turn.id]

    def _find(self, field: Lookup, values: list[bytes] | list[str]) -> Steps[list[Turn]]:
        found: list[Turn] = yield FindTurns(field, values, self._request.user, self._stored)
        return found


def _proof(replies: Iterator[list[Json]]) -> Proof:
    """What it proves that two histories both hold these replies, which come newest first."""
    said = []
    for reply in islice(replies, VARIED_REPLIES):
        if has_random_id(reply) or signature(reply):
            return Proof.FULL
        said.append(echoed(reply)[:WEIGHED_BYTES])
    if len(said) == VARIED_REPLIES or _is_varied(said[:-1]):
        return Proof.FULL
    return Proof.FIRST_REPLY if _is_varied(said) else Proof.NONE


def _is_varied(said: list[bytes]) -> bool:
    return len(zlib.compress(b"".join(said))) >= VARIED_BYTES
