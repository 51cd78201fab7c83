"""Which conversation is this? The one place that decides which earlier turn a request continues.

One key can serve many people, who start alike and get like replies. So two histories are one conversation only on
proof, and when in doubt they are strangers, which costs one cache write.
"""

from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from proxy.messages.alignment import words_at
from proxy.messages.blocks import THINKING
from proxy.messages.fingerprint import fingerprint_at, signature
from proxy.messages.request import Request, Sent
from proxy.planner.proof import Proof, proof_in, shared_replies
from proxy.planner.record import Turn
from proxy.planner.steps import FindTurns, Lookup, ReadSent, Steps

LATEST_REPLIES = 3  # that are looked up: a client may add a reply of its own, or get one that did not pass through here


@dataclass(frozen=True)
class Match:
    """A turn that the request may continue: one that made a reply in it, or an earlier try at the same history."""

    turn: Turn
    at: int  # where that turn's history ends in the request's
    exact: bool  # the messages up to there are the same
    holds_reply: bool
    proof: Proof
    earlier: Sent | None = None  # that turn's request, if it had to be read
    differing: int = 0  # how many of the messages up to `at` that request lacks
    adds_words: bool = False  # those are more than shortened


@dataclass(frozen=True)
class Lineage:
    match: Match | None
    session: str | None  # None where a new one starts
    unseen: int  # as `Turn.unseen`


class _Likeness(NamedTuple):
    """Of several matches, the greatest is taken."""

    certain: bool
    same_user: bool
    exact: bool
    fits_reply: bool
    shared_messages: int
    waiting: bool


def lineage(request: Request, session: str | None) -> Steps[Lineage]:
    """`session` is the one that the client names."""
    found = yield from _Search(request, session, stored=False).steps()
    match = found.match
    if match and match.proof == Proof.RANDOM and match.turn.user == request.user and _made_last_reply(match, request):
        return found
    # Another replica, or this one before a restart, may know more.
    return (yield from _Search(request, session, stored=True).steps())


def _made_last_reply(match: Match, request: Request) -> bool:
    return match.holds_reply and match.at >= next(request.history.reply_starts(len(request.history)), 0)


class _Search:
    def __init__(self, request: Request, session: str | None, *, stored: bool) -> None:
        self._request, self._history, self._session, self._stored = request, request.history, session, stored

    def steps(self) -> Steps[Lineage]:
        """Tries each place at which an earlier history may end, from the last."""
        history, unseen = self._history, len(self._history)
        on_chain = yield from self._find("link", history.links[::-1])
        depth = on_chain[0].depth if on_chain else 0
        replies = list(islice(history.reply_starts(len(history)), LATEST_REPLIES))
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
        # Replies from before we met the conversation prove nothing: they may be examples that all users are shown.
        seen, proof = range(turn.unseen, turn.length), proof_in(iter(newest))
        if exact and proof != Proof.RANDOM:
            proof = proof_in(chain(newest, shared_replies(history.with_gaps(turn.gaps), seen, history)))
        if exact or proof == Proof.RANDOM:
            return Match(turn, at, exact, holds_reply, proof)
        earlier: Sent | None = (yield ReadSent(history.tenant, turn.id)) if seen or proof else None
        if earlier is None:
            return Match(turn, at, exact, holds_reply, Proof.NONE)
        theirs = earlier.history
        their_ids, our_ids = ({traits.id for traits in each.traits} for each in (theirs, history))
        differing = [place for place in range(at) if history.traits[place].id not in their_ids]
        their_words = words_at(theirs, [place for place, each in enumerate(theirs.traits) if each.id not in our_ids])
        adds_words = not words_at(history, differing) <= their_words
        proof = proof_in(chain(newest, shared_replies(theirs, seen, history)))
        return Match(turn, at, exact, holds_reply, proof, earlier, len(differing), adds_words)

    def _best(self, matches: list[Match]) -> Steps[Match | None]:
        # A reply that several conversations were given has coincided, however long it is.
        coincides = len({match.turn.session for match in matches if match.holds_reply}) > 1
        certain = {match.turn.id for match in matches if self._is_certain(match, coincides)}
        matches = [match for match in matches if match.turn.id in certain or self._is_likely(match, coincides)]
        if not matches or (certain and len(matches) == 1):
            return next(iter(matches), None)
        ranked = []
        for match in matches:
            turn, is_retry = match.turn, match.at == len(self._history)
            likeness = _Likeness(
                certain=turn.id in certain,
                same_user=turn.user == self._request.user,
                exact=match.exact,
                fits_reply=match.holds_reply or is_retry,
                shared_messages=-match.differing,
                waiting=(yield from self._is_waiting(match, matches)),
            )
            ranked.append((likeness, is_retry, turn.at, match))
        likeness, *_, best = max(ranked, key=lambda each: each[:-1])
        twins = {match.turn.session for other, *_, match in ranked if other == likeness}
        # Of a named user's look-alikes any will do. With no name, a guess could join two people.
        is_clear = likeness.waiting and (len(twins) == 1 or self._is_own(best))
        return best if likeness.certain or is_clear or self._session else None

    def _is_certain(self, match: Match, coincides: bool) -> bool:
        if match.proof == Proof.RANDOM or (match.proof and self._is_own(match)):
            return True
        # In a group chat the speaker changes, and perhaps a note or the time, but not what people have said.
        next_speaker = _made_last_reply(match, self._request) and match.differing <= 1
        return match.proof == Proof.VARIED and not coincides and (match.turn.user == self._request.user or next_speaker)

    def _is_likely(self, match: Match, coincides: bool) -> bool:
        """Short of certain. Such a turn is continued once at most, unless the client names its session."""
        turn, same_user = match.turn, match.turn.user == self._request.user
        if self._session not in (None, turn.session):
            return False
        if match.proof and not coincides:
            return match.exact or (same_user and not match.adds_words)
        return match.exact and same_user and turn.prefix == self._request.preamble.digest

    def _is_own(self, match: Match) -> bool:
        return self._request.user is not None and match.turn.user == self._request.user

    def _is_waiting(self, match: Match, others: list[Match]) -> Steps[bool]:
        """Nobody has gone on from this turn. Or, for an earlier try: it got no answer, and nobody has tried since."""
        if match.at < len(self._history):
            return not (yield from self._continuations(match.turn))
        other_tries = [each.turn for each in others if each is not match and each.at == match.at]
        return match.turn.fingerprint is None and all(other.at < match.turn.at for other in other_tries)

    def _session_after(self, match: Match) -> Steps[str | None]:
        """A speaker may change. But one who forks a turn that another user has continued gets a new session."""
        if self._session or match.turn.user == self._request.user:
            return self._session or match.turn.session
        users = {child.user for child in (yield from self._continuations(match.turn))}
        return None if users and self._request.user not in users else match.turn.session

    def _continuations(self, turn: Turn) -> Steps[list[Turn]]:
        children = yield from self._find("parent", [turn.id])
        return [child for child in children if child.status in (None, 200) and not child.side]

    def _find(self, field: Lookup, values: list[bytes] | list[str]) -> Steps[list[Turn]]:
        found: list[Turn] = yield FindTurns(field, values, self._request.user, self._stored)
        return found
