"""Claude Code logs: a tree of lines, with a line for each block of a reply."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict

import msgspec

from proxy.cli.replay.recording import RecordedMessage, Recording, cache_by_bill, clean_blocks
from proxy.messages.codec import Json
from proxy.messages.usage import Usage, prompt_size

# Lines of a Claude Code log that are no part of its tree.
BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation", "last-prompt", "permission-mode", "ai-title")


class Counts(TypedDict, total=False):
    type: str | None
    input_tokens: int | None
    cache_read_input_tokens: int | None
    cache_creation_input_tokens: int | None
    cache_creation: dict[str, int | None] | None


class LoggedUsage(Counts, total=False):
    iterations: list[Counts] | None


class Logged(msgspec.Struct):
    content: str | list[Json] = []
    id: str | None = None
    model: str | None = None
    usage: LoggedUsage | None = None


class Line(msgspec.Struct, rename="camel"):
    type: str = ""
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None  # Where a compaction cut the chain.
    is_sidechain: bool = False
    is_compact_summary: bool = False
    timestamp: datetime | None = None
    message: Logged | str | None = None
    attachment: Json | None = None

    @property
    def said(self) -> Logged | None:
        """What the line adds to the history. Error notices and the harness's own summaries add nothing."""
        match self.attachment:
            case {"type": "queued_command", "prompt": str(typed_during_a_turn)}:
                return Logged(typed_during_a_turn)
        if self.type not in ("user", "assistant") or not isinstance(self.message, Logged):
            return None
        return None if self.is_compact_summary or self.message.model == "<synthetic>" else self.message

    @property
    def time(self) -> float | None:
        return self.timestamp.timestamp() if self.timestamp else None


class Step(NamedTuple):
    message: RecordedMessage
    time: float | None
    size: int | None = None  # of the prompt that a reply answers
    model: str | None = None


def log_records(log: list[Line]) -> list[Recording]:
    """The main conversation, followed by those of the subagents that are in the same log."""
    lines: dict[str, Line] = {}
    parents: dict[str, str | None] = {}
    threads: dict[str, str] = {}  # by line: "" for the main conversation, or else the subagent's first line
    ends: dict[str, str | None] = {"": None}
    latest = None
    # A subagent's own log is one conversation, which a missing line must not split.
    if all(line.is_sidechain for line in log if line.said):
        log = [msgspec.structs.replace(line, is_sidechain=False) for line in log]
    for line in log:
        # A resumed session logs some lines again.
        if not line.uuid or line.uuid in lines:
            continue
        parent = line.parent_uuid or line.logical_parent_uuid
        if parent and (parent not in lines or lines[parent].is_sidechain != line.is_sidechain):
            parent = None if line.is_sidechain else latest
        lines[line.uuid], parents[line.uuid] = line, parent
        threads[line.uuid] = (threads[parent] if parent else line.uuid) if line.is_sidechain else ""
        if not line.is_sidechain:
            latest = line.uuid
        if line.said:
            ends[threads[line.uuid]] = line.uuid

    members = defaultdict(list)
    for uuid, line in lines.items():
        members[threads[uuid]].append(line)
    records = []
    for thread, end in ends.items():
        # Walking back from the newest line leaves out what was rewound.
        branch = []
        while end:
            branch.append(lines[end])
            end = parents[end]
        records.append(_log_record(branch[::-1], members[thread]))
    return records


def _log_record(branch: list[Line], thread: list[Line]) -> Recording:
    # Parallel calls fork the tree, so a reply's blocks and their results are gathered from beyond the branch.
    replies: dict[str | None, list[Json]] = defaultdict(list)
    results: dict[str, tuple[Json, float | None]] = {}
    usages: dict[str | None, Any] = {}
    for line in thread:
        if not (said := line.said):
            continue
        if line.type == "assistant" and said.usage:
            usages[said.id or line.uuid] = said.usage
        for block in clean_blocks(said.content):
            if line.type == "assistant":
                replies[said.id or line.uuid].append(block)
            elif block["type"] == "tool_result":
                results.setdefault(block["tool_use_id"], (block, line.time))

    steps: list[Step] = []
    summaries: dict[int, list[Step]] = {0: []}  # the client's own, by the number of steps before each
    for line in branch:
        if line.is_compact_summary and isinstance(line.message, Logged):
            summaries[len(steps)] = [Step(RecordedMessage("user", line.message.content), line.time)]
        if not (said := line.said):
            continue
        if line.type != "assistant":
            typed = [block for block in clean_blocks(said.content) if block["type"] != "tool_result"]
            steps.append(Step(RecordedMessage("user", typed), line.time))
        elif reply := replies.pop(said.id or line.uuid, None):
            size = prompt_size({"usage": usages.get(said.id or line.uuid), "content": reply})
            steps.append(Step(RecordedMessage("assistant", reply), line.time, size, said.model))
            for block in reply:
                if block["type"] == "tool_use" and block["id"] in results:
                    result, time = results.pop(block["id"])
                    steps.append(Step(RecordedMessage("user", [result]), time))
    whole = _recording(steps)
    whole.cache = cache_by_bill(sum(map(Usage.read, usages.values()), Usage()))
    if any(summaries.values()):
        spans = pairwise([*summaries, len(steps)])
        whole.parts = [_recording(summaries[start] + steps[start:end]) for start, end in spans]
    return whole


def _recording(steps: list[Step]) -> Recording:
    return Recording(
        [step.message for step in steps],
        times=[step.time for step in steps],
        usage=[step.size for step in steps],
        models=[step.model for step in steps],
        is_log=True,
    )
