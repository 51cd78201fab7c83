"""What was said in the removed messages: by a person, the harness, system messages and the assistant.

Who wrote a text in the user's role is a guess. The guess decides what gets room, and the view never states it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from proxy.compaction.carry_over.allocator import Allocator, Candidate, Need, Section
from proxy.compaction.carry_over.work import Work
from proxy.compaction.draft import Draft
from proxy.compaction.view import Entry
from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.history import History, ref
from proxy.messages.message import Message
from proxy.messages.prose import both_ends, quote, set_off, without_codes
from proxy.messages.speech import PERSONS_TAG, Speaker, Speech, action_in, elements
from proxy.messages.tokens import IMAGE_TOKENS

SHORT_CHARS = 2_000
LONG_TOKENS = 300  # each long text gets this much before any gets more
ANSWER_CHARS = 80
BRIEF_CHARS, BRIEF_BYTES = 8, 10  # "yes", "go ahead", "続けて": no request by itself
ASKING = "?\uff1f\u061f"
SENTENCE = re.compile(f"[^.!\n。{ASKING}]+[{ASKING}]?")
QUESTION_CHARS = 300  # how much of a reply's end is searched for a question
MOST_ANSWERS = 3
RECENT_WORDS = 3
MOST_REFS = 10
REPETITIVE = 0.1  # the rarity of a text whose words are each in ten others
NOTES_SHARE = 0.08  # of the target
KIND_WORDS = re.compile(r"\b[^\W\d]+\b")  # notes that start with the same words, ids and numbers aside, are of a kind

LATEST_ANSWER_TOKENS = 500
ANSWER_TOKENS = 200
NOTE_CHARS = 200, 100  # of its start and its end
TELLING_CHARS = 120  # a shorter note than this only announces the call beside it
RECENT_NOTES = 2
RECENT_SHARE = 0.35  # of the record's share: this much is taken ahead of the files
MOST_REPLIES = 300


def current_request(work: Work) -> list[Speech]:
    """The latest thing that a person asked, and all that they said since. A short "yes" brings what led up to it."""
    found, answers = [], 0
    for speech, earlier in zip(reversed(work.typed), [*reversed(work.typed[:-1]), None], strict=False):
        found.append(speech)
        if speech.mid_turn or (earlier and work.reply_before(speech)[0] < earlier.at):
            continue
        text = speech.text.strip(" \n.!。")
        is_answer = len(text) <= ANSWER_CHARS and question_in(work.reply_before(speech)[1]) and not question_in(text)
        is_brief = len(text) <= BRIEF_CHARS and len(text.encode()) <= BRIEF_BYTES
        if not (is_answer or is_brief) or (answers := answers + 1) > MOST_ANSWERS:
            break
    return found[::-1]


def request_text(work: Work, request: list[Speech]) -> str:
    """The current request as the carry-over shows it. Empty if none of it was removed."""
    if not any(speech.at in work.removed for speech in request):
        return ""
    pieces = []
    for speech in (speech for speech in request if speech.at < work.removed.stop):
        in_view = speech.at not in work.removed and len(speech.text) > SHORT_CHARS
        text = f"(The text of {ref(speech.at)}, which is above.)" if in_view else speech.text
        label = f"[{ref(speech.at)}{', while you worked' if speech.mid_turn else ''}]\n"
        pieces.append(label + text if len(request) > 1 else text)
    return "\n\n".join(pieces)


def questions(work: Work, request: list[Speech]) -> str:
    """The assistant's questions that the request's short answers reply to. They go in the assistant's role."""
    replies = dict(work.reply_before(each) for each in request[1:] if each.at in work.removed and not each.mid_turn)
    asked = {at: question for at, reply in replies.items() if (question := question_in(reply))}
    return "\n".join(f"{ref(at)} {quote(question, QUESTION_CHARS)}" for at, question in asked.items())


def question_in(reply: str) -> str:
    """The last question near the end of a reply, or "" if there is none."""
    asked = [sentence for sentence in SENTENCE.findall(reply[-QUESTION_CHARS:]) if sentence[-1] in ASKING]
    return asked[-1].strip() if asked else ""


def earlier_words(work: Work, request: list[Speech]) -> Iterator[Candidate]:
    """Offer a person's earlier texts. Short ones were typed, so they stay whole and may run over their share."""
    current = {(speech.at, speech.index) for speech in request}
    said = _by_text(each for each in work.removed_speech(Speaker.PERSON) if (each.at, each.index) not in current)
    share, rarity = work.policy.user_share * work.target, _rarity(said)
    newest = list(said)[-RECENT_WORDS:]
    # A "yes" that was said twice stays in both places, or it would seem to answer another question.
    apart = {text: [[each] for each in every[-MOST_REFS:]] for text, every in said.items() if len(text) <= BRIEF_CHARS}
    for text, sayings in ((words, some) for words, every in said.items() for some in apart.get(words, [every])):
        last, label = sayings[-1], f"[{refs([speech.at for speech in sayings])}]\n"
        offer, way_back = (Section.WORDS, (last.at, last.index)), work.draft.way_back(last.at)
        if len(gist := _gist(text, way_back)) <= SHORT_CHARS:
            # The newest texts rank first, and small talk last. An interruption ranks higher, as it is often a rule.
            worth = (2 if rarity[text] > REPETITIVE else 1) + (0.5 if last.mid_turn else 0)
            worth += 2 if text in newest else 0
            yield Candidate(*offer, label + gist, Need.ASKED, "a person typed it", worth=worth, bound=share)
            yield Candidate(*offer, label + gist, Need.GUIDANCE, "a person typed it", worth=worth)
        if len(text) > SHORT_CHARS:
            long = partial(Candidate, *offer, label + text, shorten=shortener(label, text, way_back))
            if len(gist) > SHORT_CHARS:
                yield long(Need.ASKED, "a person's long text", bound=share, most=LONG_TOKENS)
            need = Need.SPARE if work.draft.can_recall else Need.RECENT
            yield long(need, "a person's long text", bound=share if work.calls else work.target)
    for at, index, block in _attached(work.history, work.removed):
        yield Candidate(Section.WORDS, (at, index), f"[{block['type']} at {ref(at, index)}]", Need.GUIDANCE, "attached")


def harness_notes(work: Work) -> Iterator[Candidate]:
    """Offer the harness's notes. The newest of each kind comes first, since it gives the present mode or date."""
    notes = _by_text(work.removed_speech(Speaker.HARNESS))
    latest = set({" ".join(KIND_WORDS.findall(text[:200])[:6]): text for text in notes}.values())
    for text, sayings in notes.items():
        last, label = sayings[-1], f"[{refs([speech.at for speech in sayings])}]\n"
        offer = _note_offer(work.draft, (last.at, last.index), label, text, Need.OPEN if text in latest else Need.SPARE)
        offer.bound, offer.most = NOTES_SHARE * work.target, offer.size if len(text) <= SHORT_CHARS else LONG_TOKENS
        yield offer


def _note_offer(draft: Draft, place: tuple[int, int], label: str, text: str, need: Need) -> Candidate:
    worth, cut = len(text) <= SHORT_CHARS, shortener(label, text, draft.way_back(place[0]))
    return Candidate(Section.NOTES, place, label + text, need, "the client's note", worth=worth, shorten=cut)


def attachments(work: Work, request: list[Speech]) -> list[Json]:
    """The request's attachments, each under its ref. With no recall, also all documents and the latest images."""
    asking = {speech.at for speech in request}
    found = [*_attached(work.history, work.removed)]
    images = [(at, index) for at, index, block in found if block["type"] == "image"]
    too_old = set(images[: -max(1, int(work.policy.user_share * work.target / IMAGE_TOKENS))])
    kept = [each for each in found if each[0] in asking or not (work.draft.can_recall or each[:2] in too_old)]
    return [each for at, index, block in kept for each in (text_block(f"[Attached at {ref(at, index)}]"), block)]


def shortener(label: str, text: str, way_back: str, form: Callable[[str], str] = str) -> Callable[[float], str]:
    """A `Candidate.shorten` for a labelled text, which keeps the text's start and end."""
    return lambda share: label + form(both_ends(text, int(len(text) * share), way_back))


def refs(places: list[int]) -> str:
    newest = ", ".join(map(ref, places[-MOST_REFS:]))
    return f"…, {newest}" if len(places) > MOST_REFS else newest


def _gist(text: str, way_back: str) -> str:
    """A long text with its long elements emptied. Applications surround what was typed with retrieved passages."""
    pieces, end = [], 0
    for each in elements(text) if len(text) > SHORT_CHARS else []:
        if len(each.body) > SHORT_CHARS / 4 and not PERSONS_TAG.fullmatch(each.name):
            pieces.append(f"{text[end : each.start]}<{each.name}>[{len(each.body):,} characters cut{way_back}]")
            end = each.end - len(f"</{each.name}>")
    return "".join([*pieces, text[end:]])


def _attached(history: History, places: Iterable[int]) -> Iterator[tuple[int, int, Json]]:
    for at in places:
        for index, block in enumerate(history[at].blocks if history.traits[at].role == "user" else []):
            if block["type"] in ("image", "document"):
                yield at, index, block


def _by_text(speech: Iterable[Speech]) -> dict[str, list[Speech]]:
    """Group repeats of a text, in the order of each text's last use."""
    said: dict[str, list[Speech]] = {}
    for each in speech:
        text = without_codes(each.text)
        said[text] = said.pop(text, [])
        said[text].append(each)
    return said


def _rarity(texts: Iterable[str]) -> dict[str, float]:
    """How unusual each text's words are: near 1 if no other text has them, and near 0 for small talk."""
    words = {text: sorted(set(re.findall(r"[^\W\d]+", _gist(text, "")[:SHORT_CHARS].lower()))) for text in texts}
    counts = Counter(word for some in words.values() for word in some)
    return {text: sum(1 / counts[word] for word in some) / (len(some) + 1) for text, some in words.items()}


def net_effect(draft: Draft, removed: range, room: float) -> list[Entry]:
    """The net effect of the removed system messages, as one real system message."""
    history = draft.history
    blocks: list[tuple[int, Json]] = []
    config: Json = {}
    for at in (at for at in removed if history.traits[at].role == "system"):
        config |= history[at].json.get("output_config") or {}
        cleared = history[at].json.get("clear_at") == "next_user_message"  # the tail has a later user message
        blocks += [(at, block) for block in history[at].blocks if not (cleared and block["type"] == "text")]
    content = _fitted(draft, blocks, room)
    if not (content or config):
        return []
    merged = {"role": "system", "content": content} | ({"output_config": config} if config else {})
    return [Entry(removed.start, Message.of(merged), "carry-over")]


def _fitted(draft: Draft, blocks: list[tuple[int, Json]], room: float) -> list[Json]:
    """Every tool change, since a removal needs the addition before it, and the texts that fit, short and new first."""
    texts = {(at, number): block["text"] for number, (at, block) in enumerate(blocks) if block["type"] == "text"}
    latest, allocator = {_kind(text): place for place, text in texts.items()}, Allocator(room)
    allocator.fill(_note_offer(draft, place, "", texts[place], Need.OPEN) for place in latest.values())
    fitted = {number: block for number, (_, block) in enumerate(blocks) if block["type"] != "text"}
    fitted |= {offer.place[1]: text_block(str(text)) for offer, text in allocator.taken()}
    left_out = [offer.place[0] for offer in allocator.left_out(Section.NOTES)]
    notes = [text_block(f"[{len(left_out)} system messages did not fit: {refs(left_out)}]")] if left_out else []
    return notes + [fitted[number] for number in sorted(fitted)]


def _kind(text: str) -> str:
    """A tagged note without its numbers, so that a counter such as "tokens left" replaces its earlier values."""
    return re.sub(r"[\d,.]+", "", text) if text.lstrip().startswith("<") else text


def conclusions(work: Work, shown_apart: set[int]) -> Iterator[Candidate]:
    """Offer the assistant's answers, which end a turn, and its notes beside calls, where no summary covers them."""
    acting = {call.at: call for call in work.calls if call.block["type"] in ("tool_use", "text")}
    in_text = any(call.block["type"] == "text" for call in acting.values())
    share = work.policy.done_share * work.target
    answers, notes, noted = 0, 0, set[str]()
    for at in reversed(work.removed[-2 * MOST_REPLIES :]):
        if at in shown_apart or not (text := work.reply(at)):
            continue
        uncovered = at >= work.summary_depth
        action = action_in(work.history[at]) if in_text else None
        if at not in acting and not action:
            answers += 1
            label = f"{ref(at)}, you wrote:\n"
            shorten = shortener(label, text, work.draft.way_back(at), set_off)
            offer = partial(Candidate, Section.LEARNED, (at,), label + set_off(text), shorten=shorten)
            if uncovered or answers == 1:  # the next request often refers to the latest answer
                most, worth = (LATEST_ANSWER_TOKENS, 3) if answers == 1 else (ANSWER_TOKENS, 1)
                yield offer(Need.RECENT, "an answer", worth=worth, bound=RECENT_SHARE * share, most=most)
            # With no calls, the replies are the work itself.
            yield offer(Need.SPARE, "an answer", worth=1, bound=share if work.calls else work.target)
        elif uncovered:
            notes += 1
            if action:  # the action has a line of its own, if it was run
                text = text.partition("```")[0].partition(f"<{action.name}")[0]
            if text.strip() and text not in noted:
                noted.add(text)
                telling = len(text) > TELLING_CHARS
                need = Need.RECENT if telling or notes <= RECENT_NOTES else Need.SPARE
                worth, bound = 2 if notes <= RECENT_NOTES else 1, share * (RECENT_SHARE if need == Need.RECENT else 1)
                line = f"{ref(at)}, you noted: {quote(text, *NOTE_CHARS)}"
                yield Candidate(Section.LEARNED, (at,), line, need, "a note", worth=worth, bound=bound)
