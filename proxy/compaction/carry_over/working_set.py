"""The working set: the files in use as they now stand, cut to the pieces that are nearest to recent work."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import inf, sqrt

from proxy.compaction.carry_over.allocator import Allocator, Candidate, KeptCall, Need, Section, size_of
from proxy.compaction.carry_over.calls import Call, Kind
from proxy.compaction.carry_over.files import (
    GAP,
    LEAST_LINE,
    NUMBERED,
    File,
    Passage,
    is_whole_read,
    telling_lines,
)
from proxy.compaction.carry_over.shell import EVERY_FILE, Reach
from proxy.compaction.carry_over.work import Work
from proxy.compaction.draft import RECALL, Draft
from proxy.messages.blocks import inner_blocks, is_binary, text_of
from proxy.messages.history import REF, ref
from proxy.messages.prose import quote_whole

AGE_MESSAGES = 60  # a touch this long ago counts half
EDIT_WEIGHT = 2
NEAR_LINES = 20  # a line this far from an edit counts half
CLOSE_READ_LINES = 80  # a longer read says less about each of its lines
PIECE_LINES = 10  # a piece ends at the first blank line after this many
PIECE_CHARS = 1_200
FOLLOWED_CALLS = 600  # only this many of the latest calls: older reads are not trusted, and it bounds the time
RECENT_OUTPUTS = 30
OUTPUT_WEIGHT = 0.15
REMEMBERED_RECALLS = 10


@dataclass(frozen=True)
class Piece:
    passage: int
    start: int  # its first line in the passage
    lines: list[str]


class WorkingSet:
    """Offers files in pieces. Each file is shown as the result of a real call about it, under a heading."""

    def __init__(self, work: Work, spoken_for: set[Call]) -> None:
        self.work = work
        self._free = {call for call in work.keepable if call not in spoken_for and not call.loaded_tools}
        self._in_view = {
            (match[2] if (match := NUMBERED.match(row)) else row).strip()
            for entry in work.head + work.tail
            for block in entry.message.blocks
            for row in text_of(block).splitlines()
        }
        self._files: dict[Candidate, File] = {}
        self._pieces: dict[Candidate, Piece] = {}

    def candidates(self) -> Iterator[Candidate]:
        heat = self._heat()
        hottest = max(heat.values(), default=1)
        for file, reads in self._followed(list(heat)):
            yield from self._offers(file, reads, sqrt(heat[file.path] / hottest))
        yield from self._outputs()

    def rounds(self, allocator: Allocator) -> list[KeptCall]:
        """The calls that show the files and outputs which the allocator took."""
        taken = allocator.taken(Section.FILES)
        pieces: dict[Candidate | None, list[Candidate]] = defaultdict(list)
        for candidate, _ in taken:
            pieces[candidate.requires].append(candidate)
        return [
            self._assembled(candidate, content, pieces[candidate]) if candidate in self._files else content
            for candidate, content in taken
            if isinstance(content, KeptCall)
        ]

    def _heat(self) -> dict[str, float]:
        """Score the files most in use. Every touch counts, so a file rises when it is read again or recalled."""
        work, asked = self.work, set(recalled(self.work.draft))
        scores: dict[str, float] = defaultdict(float)
        known = set()
        for call in work.calls:
            score = self._recency(call.at) * (EDIT_WEIGHT if call.kind == Kind.EDIT else 1)
            score += EDIT_WEIGHT if asked & {call.at, call.result_at} else 0
            for path in call.files:
                meant = work.changes.meanings(path)[0]
                scores[meant] += score / len(call.files)
                if call.at in work.removed and (call.shows or call.kind == Kind.EDIT):
                    known.add(meant)
        ranked = sorted((item for item in scores.items() if item[0] in known), key=lambda item: -item[1])
        return dict(ranked[: work.policy.working_files])

    def _followed(self, paths: list[str]) -> list[tuple[File, list[Call]]]:
        """Each file as the removed calls left it, and the reads of it."""
        changes, end = self.work.changes, self.work.removed.stop
        files = {path: File(path) for path in paths}
        sweeps = {path: call.place if (call := changes.latest_sweep(path)) else (-1, -1) for path in paths}
        reads: dict[str, list[Call]] = defaultdict(list)
        for call in self.work.calls[-FOLLOWED_CALLS:]:
            for edit in call.edits:
                meant = changes.meanings(edit.path)
                for file in (files[path] for path in meant if path in files):
                    if len(meant) > 1 or (call.at >= end and edit.old is None):
                        file.forget()
                    elif call.at < end and call.place > sweeps[file.path]:
                        file.edit(edit, call)
            for path in call.command.formats if call.command else []:
                for meant_path in files if path == EVERY_FILE else files.keys() & changes.meanings(path):
                    files[meant_path].formatted = call
            meant = changes.meanings(call.shows) if call.shows else []
            if len(meant) == 1 and meant[0] in files and not any(map(is_binary, inner_blocks(call.result))):
                if call.at < end and call.place > sweeps[meant[0]]:
                    files[meant[0]].read(call)
                    reads[meant[0]].append(call)
                elif call.at >= end and is_whole_read(call) and "\n" in call.output:
                    files[meant[0]].forget()
        return [(file, reads[path]) for path, file in files.items() if file.passages]

    def _offers(self, file: File, reads: list[Call], heat: float) -> Iterator[Candidate]:
        pieces = list(self._ranked_pieces(file))
        last = file.sources[-1]
        # Show the file under a call whose input is still true: any read, or the last edit if it has no other files.
        usable = [*reads[::-1], *([last] if len(last.files) == 1 and not self.work.changes.outdated_by(last) else [])]
        if not pieces or not (call := next((call for call in usable if call in self._free), None)):
            return
        in_files = partial(Candidate, Section.FILES, need=Need.FILES)
        if call.edits and call.edits[0].old is None:  # its input is the whole file, and is never shortened
            worth = heat * sum(worth for _, worth in pieces) / len(pieces)
            yield in_files(call.place, KeptCall(call, call.result), reason="a file in use", worth=worth)
            return
        heading = in_files(call.place, KeptCall.saying(call, _heading(file, call)), reason="a file in use")
        self._files[heading] = file
        for piece, worth in pieces:
            where, text = (*call.place, piece.passage, piece.start), "\n".join([GAP, *piece.lines])
            offer = in_files(where, text, reason="part of a file", worth=heat * worth, requires=heading)
            self._pieces[offer] = piece
            yield offer

    def _ranked_pieces(self, file: File) -> Iterator[tuple[Piece, float]]:
        """A file's pieces, each with its worth. The newer passage wins where two cover the same lines."""
        newer: set[str] = set()
        for number, passage in reversed(list(enumerate(file.passages))):
            lines = passage.text.split("\n")
            read = self._recency(passage.at) * sqrt(CLOSE_READ_LINES / max(len(lines), CLOSE_READ_LINES))
            near = self._nearness(file, lines)
            for piece in _pieces(number, lines):
                telling = [line for row in piece.lines if len(line := row.strip()) >= LEAST_LINE]
                if telling and telling[0] in newer and telling[-1] in newer:
                    continue
                unseen = [line not in newer and line not in self._in_view for line in telling] or [True]
                if any(unseen) and any(map(str.isalnum, "".join(piece.lines))):
                    edited = max(near[piece.start : piece.start + len(piece.lines)])
                    yield piece, (read + edited) * sqrt(sum(unseen) / len(unseen))
            newer |= telling_lines(passage.text)

    def _nearness(self, file: File, lines: list[str]) -> list[float]:
        """For each line, how near it is to an edit, in the file and in time."""
        near = [self._recency(file.edited[key]) if (key := line.strip()) in file.edited else 0 for line in lines]
        fading = 0.5 ** (1 / NEAR_LINES)
        for _ in ("down", "up"):
            for at in range(1, len(near)):
                near[at] = max(near[at], near[at - 1] * fading)
            near.reverse()
        return near

    def _outputs(self) -> Iterator[Candidate]:
        """Offer other recent results that still hold: records that were looked up, searches, pages and reports."""
        work = self.work
        changed_at = max((call.at for call in work.calls if call.edits), default=-1)
        latest = {(call.name, call.subject): call for call in work.calls}
        others = [call for call in work.keepable if call.kind in (Kind.READ, Kind.EFFECT) and not call.shows]
        for call in others[-RECENT_OUTPUTS:] if work.policy.working_files else []:
            passing = call.command and (call.reach != Reach.READ or not call.files) and call.at < changed_at
            if call not in self._free or call.failed or call.edits or call.job is not None or passing:
                continue
            whole, worth = KeptCall(call, call.result), OUTPUT_WEIGHT * self._recency(call.at)
            tells_more = len(call.output) > max(PIECE_CHARS / 6, len(call.subject) / 2)
            if tells_more and latest[call.name, call.subject] is call and not work.changes.outdated_by(call):
                yield Candidate(Section.FILES, call.place, whole, Need.FILES, "recent output", worth=worth)

    def _assembled(self, heading: Candidate, round: KeptCall, taken: list[Candidate]) -> KeptCall:
        """Join the pieces that a file got into one result. An unchanged file that fits keeps its original result."""
        file, call = self._files[heading], round.call
        pieces = [self._pieces[candidate] for candidate in taken]
        rows = sum(len(piece.lines) for piece in pieces)
        original = KeptCall(call, call.result)
        unchanged = file.sources == [call] and not file.formatted and rows >= file.passages[0].text.count("\n")
        if unchanged and size_of(original) <= heading.size + sum(candidate.size for candidate in taken):
            return original
        lines, reached = [_heading(file, call)], None
        for piece in sorted(pieces, key=lambda piece: (file.passages[piece.passage].line or inf, piece.passage)):
            if (piece.passage, piece.start) != reached:
                lines.append(_gap(file.passages[piece.passage], piece.start))
            lines += piece.lines
            reached = piece.passage, piece.start + len(piece.lines)
        if reached and reached[1] < file.passages[reached[0]].text.count("\n"):
            lines.append(GAP)
        return KeptCall.saying(call, "\n".join(lines))

    def _recency(self, at: int) -> float:
        return AGE_MESSAGES / (AGE_MESSAGES + len(self.work.history) - at)


def recalled(draft: Draft) -> list[int]:
    """The messages that the model has lately asked to have back."""
    earlier = draft.view.checkpoint.recalled if draft.view.checkpoint else []
    hidden = [block for entry in draft.view.entries if entry.origin == "hidden" for block in entry.message.blocks]
    given = [Call(block).arguments.get("ref") for block in hidden if block.get("name") == RECALL]
    asked = [int(match[1]) for each in given if (match := REF.fullmatch(str(each)))]
    return [*dict.fromkeys([at for at in earlier if at not in asked] + asked)][-REMEMBERED_RECALLS:]


def _pieces(passage: int, lines: list[str]) -> Iterator[Piece]:
    start = chars = 0
    for end, line in enumerate(lines, 1):
        chars += len(line)
        pause = not line.strip() and min(end - start, 2 * (len(lines) - end)) >= PIECE_LINES
        if end == len(lines) or chars > PIECE_CHARS or pause:
            yield Piece(passage, start, lines[start:end])
            start, chars = end, 0


def _heading(file: File, call: Call) -> str:
    edits = [each.at for each in file.sources if each.edits]
    state = f"with the edits up to {ref(edits[-1])} applied" if edits else f"as read at {ref(file.sources[-1].at)}"
    formatted = f" A formatter may have changed it at {ref(file.formatted.at)}." if file.formatted else ""
    name = quote_whole(file.path)
    replaced = ref(call.result_at, call.result_index)
    return f"[In place of {replaced}: what is known of {name}, {state}.{formatted} It may be only a part.]"


def _gap(passage: Passage, start: int) -> str:
    if passage.line is None:
        return GAP
    return f"[… from about line {passage.line + start}]" if passage.line + start > 1 else "[From the top]"
