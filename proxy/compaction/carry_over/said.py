"""What came in the user's role: the current request, a person's earlier words, and the harness's notes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from proxy.compaction.carry_over.allocator import Candidate, Need, Part
from proxy.compaction.carry_over.work import Work
from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.messages.history import History, ref
from proxy.messages.prose import both_ends, quote, set_off
from proxy.messages.speech import Speaker, Speech, shape_of, sounds_like_rule, tags_of
from proxy.messages.tokens import IMAGE_TOKENS

SHORT_CHARS = 2_000
LONG_TOKENS = 300  # what a long text is sure of, before any gets more
ANSWER_CHARS = 80
ASSENT = re.compile(r"\w{1,10}\W{0,3}|[ -~]{1,8}[.!]?")  # "yes", "go ahead", "続けて": no request by itself
ASSENT_BYTES = 21  # in Chinese or Japanese, ten letters can be a whole request
ASKING = "?\uff1f\u061f"
SENTENCE = re.compile(f"[^.!\n。{ASKING}]+[{ASKING}]?")
QUESTION_CHARS = 300  # a reply that asks something does so this near its end
MOST_ANSWERS = 3
RECENT_WORDS = 3
MOST_REFS = 10
NOTES_SHARE = 0.03  # of the target


def current_request(work: Work) -> list[Speech]:
    """The latest thing that a person asked, and all that they said since. An answer leads back to what it is about."""
    found, answers = [], 0
    for speech, earlier in zip(reversed(work.typed), [*reversed(work.typed[:-1]), None], strict=False):
        found.append(speech)
        if speech.mid_turn or (earlier and work.reply_before(speech)[0] < earlier.at):
            continue
        text = speech.text.strip()
        assents = ASSENT.fullmatch(text) and len(text.encode()) <= ASSENT_BYTES
        answering = assents or (len(text) <= ANSWER_CHARS and question_in(work.reply_before(speech)[1]))
        if not answering or (answers := answers + 1) > MOST_ANSWERS:
            break
    return found[::-1]


def request_text(work: Work, request: list[Speech]) -> str:
    """Empty where none of it was removed."""
    if not any(speech.at in work.removed for speech in request):
        return ""
    pieces = []
    for speech in (speech for speech in request if speech.at < work.removed.stop):
        in_view = speech.at not in work.removed and len(speech.text) > SHORT_CHARS
        text = f"(The text of {ref(speech.at)}, which is above.)" if in_view else speech.text
        if speech.at == request[0].at:
            pieces.append(text)
        elif speech.mid_turn:
            pieces.append(f"[Added at {ref(speech.at)}, while you worked]\n{text}")
        else:
            question = question_in(work.reply_before(speech)[1])
            asked = f", after you asked {quote(question, QUESTION_CHARS)}" if question else ""
            pieces.append(f"[Then at {ref(speech.at)}{asked}]\n{text}")
    return "\n\n".join(pieces)


def question_in(reply: str) -> str:
    """The last question, if the reply ends on one."""
    return next(
        (each.strip() for each in reversed(SENTENCE.findall(reply[-QUESTION_CHARS:])) if each[-1] in ASKING), ""
    )


def earlier_words(work: Work, request: list[Speech]) -> Iterator[Candidate]:
    """Short texts are what people type: they stay whole, and may run over the share once what is open has room."""
    current = {(speech.at, speech.index) for speech in request}
    said = _by_text(each for each in work.removed_speech(Speaker.PERSON) if (each.at, each.index) not in current)
    share, rarity = work.draft.policy.user_share * work.target, _rarity(said)
    newest = list(said)[-RECENT_WORDS:]
    for text, sayings in said.items():
        last, label = sayings[-1], f"[{refs([speech.at for speech in sayings])}]\n"
        offer = Part.WORDS, (last.at, last.index), label + text
        if len(text) <= SHORT_CHARS:
            # A rule is said once, often to interrupt. Small talk repeats the same words in any language.
            worth = 1 + rarity[text] + sounds_like_rule(text) + last.mid_turn / 2 + (text in newest)
            yield Candidate(*offer, Need.ASKED, "a person typed it", worth=worth, bound=share)
            yield Candidate(*offer, Need.GUIDANCE, "a person typed it", worth=worth)
        else:
            cut = shortener(label, text, work.draft.way_back(last.at))
            yield Candidate(*offer, Need.ASKED, "a person's long text", bound=share, shorten=cut, most=LONG_TOKENS)
            need = Need.SPARE if work.draft.can_recall else Need.RECENT
            yield Candidate(
                *offer, need, "a person's long text", bound=share if work.calls else work.target, shorten=cut
            )
    for at, index, block in _attached(work.draft.history, work.removed):
        yield Candidate(Part.WORDS, (at, index), f"[{block['type']} at {ref(at, index)}]", Need.GUIDANCE, "attached")


def harness_notes(work: Work) -> Iterator[Candidate]:
    """The latest of each kind says how things stand. One without tags may be a person's after all, and stays whole."""
    notes = _by_text(work.removed_speech(Speaker.HARNESS))
    kinds = {text: next(iter(tags_of(text)), "") for text in notes}
    latest = {kind or shape_of(text): text for text, kind in kinds.items()}
    share = NOTES_SHARE * work.target
    for text, sayings in notes.items():
        last, kind = sayings[-1], kinds[text]
        label, newest = f"[{refs([speech.at for speech in sayings])}]\n", latest[kind or shape_of(text)] == text
        place = last.at, last.index
        if not kind and len(text) <= SHORT_CHARS:
            need = Need.GUIDANCE if newest else Need.SPARE
            yield Candidate(Part.NOTES, place, label + text, need, "perhaps the harness's", bound=2 * share)
        elif last.at >= work.summary_depth and not kind.startswith(("local-command", "command-")):
            shown, need = set_off(text), Need.RECENT if newest else Need.SPARE
            cut = shortener(label, text, work.draft.way_back(last.at), set_off)
            yield Candidate(
                Part.NOTES, place, label + shown, need, "the harness's note", bound=share, shorten=cut, most=LONG_TOKENS
            )


def attachments(history: History, places: Iterable[int], image_room: float) -> list[Json]:
    """The documents in these user messages, and their latest images, each under its ref."""
    found = {ref(at, index): block for at, index, block in _attached(history, places)}
    images = [where for where, block in found.items() if block["type"] == "image"]
    images = images[-max(1, int(image_room / IMAGE_TOKENS)) :]
    kept = {where: block for where, block in found.items() if block["type"] == "document" or where in images}
    return [part for where, block in kept.items() for part in (text_block(f"[Attached at {where}]"), block)]


def shortener(label: str, text: str, way_back: str, form: Callable[[str], str] = str) -> Callable[[float], str]:
    return lambda share: label + form(both_ends(text, int(len(text) * share), way_back))


def refs(places: list[int]) -> str:
    return ", ".join(["…"] * (len(places) > MOST_REFS) + [ref(at) for at in places[-MOST_REFS:]])


def _attached(history: History, places: Iterable[int]) -> Iterator[tuple[int, int, Json]]:
    for at in places:
        for index, block in enumerate(history[at].blocks if history.traits[at].role == "user" else []):
            if block["type"] in ("image", "document"):
                yield at, index, block


def _by_text(speech: Iterable[Speech]) -> dict[str, list[Speech]]:
    """In the order of each text's last saying."""
    said: dict[str, list[Speech]] = {}
    for each in speech:
        said[each.text] = said.pop(each.text, [])
        said[each.text].append(each)
    return said


def _rarity(texts: Iterable[str]) -> dict[str, float]:
    """Up to 1, for a text whose words are in no other."""
    words = {text: sorted(set(re.findall(r"[^\W\d]+", text[:SHORT_CHARS].lower()))) for text in texts}
    counts = Counter(word for some in words.values() for word in some)
    return {text: sum(1 / counts[word] for word in some) / (len(some) + 1) for text, some in words.items()}
