"""A request's bytes, read as the model would be given them."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Literal

import msgspec

from proxy.simulator.content import Block, as_list, digest, read_block, read_tool
from proxy.simulator.shapes import Json, Refusal, invalid

# As in `claude-3-5-sonnet`, `claude-haiku-4-5` or `claude-opus-4-20250514`, whose date is no minor version.
VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")


class Request(msgspec.Struct):
    model: str
    messages: Annotated[list[msgspec.Raw], msgspec.Meta(min_length=1, max_length=100_000)]
    max_tokens: Annotated[int, msgspec.Meta(ge=0)] | None = None
    system: msgspec.Raw = msgspec.Raw(b"null")
    tools: msgspec.Raw = msgspec.Raw(b"null")
    stream: bool = False
    tool_choice: Json | None = None
    thinking: Json | None = None
    output_config: Json | None = None
    cache_control: Json | None = None
    compaction: Json | None = None
    thread: Json | None = None
    container: str | Json | None = None

    @property
    def remaining_budget(self) -> object:
        budget = (self.output_config or {}).get("task_budget")
        return budget.get("remaining") if isinstance(budget, dict) else None

    def is_before(self, major: int, minor: int) -> bool:
        """Whether the model is older than this version. One that names no version is taken for a current one."""
        found = VERSION.search(self.model)
        return found is not None and (int(found[1]), int(found[2] or 0)) < (major, minor)


class Message(msgspec.Struct, forbid_unknown_fields=True):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json] = []
    output_config: Json | None = None
    clear_at: object = None


class Merged(msgspec.Struct, frozen=True, gc=False):
    """Adjacent messages of one role, which the API merges. Its errors count these, not messages."""

    role: str
    blocks: tuple[Block, ...]


@dataclass
class Prompt:
    request: Request
    tools: tuple[Block, ...]
    system: tuple[Block, ...]
    messages: list[Merged]  # As they were sent, none merged or ignored.
    turns: list[Merged]
    time: float
    dropped: list[str] = field(default_factory=list)  # The paths of thinking that `drop_block` removed.

    @property
    def head(self) -> list[Block]:
        """What comes before the messages. A deferred tool is no part of it: it enters where it is referred to."""
        return [*(tool for tool in self.tools if tool.type == "tool"), *self.system]

    @property
    def content(self) -> list[Block]:
        return [block for turn in self.turns for block in turn.blocks]

    @property
    def tokens(self) -> int:
        return sum(block.tokens for block in self.head + self.content)


def read_prompt(raw: bytes, time: float) -> Prompt:
    try:
        request = msgspec.json.decode(raw, type=Request)
        tools, system = _read_tools(bytes(request.tools)), _read_system(bytes(request.system))
        messages = _read_messages(request.messages)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise invalid("shape", f"The request body is not valid: {error}") from error
    turns = _without_script_tokens(_merge(messages))
    if deferred := {tool.name: tool for tool in tools if tool.type == "deferred_tool"}:
        turns = [Merged(turn.role, tuple(_load(block, deferred) for block in turn.blocks)) for turn in turns]
    return Prompt(request, tools, system, messages, _from_last_compaction(turns), time)


def _read_messages(messages: list[msgspec.Raw]) -> list[Merged]:
    read = []
    for index, raw in enumerate(messages):
        try:
            message = _read_message(bytes(raw))
        except Refusal as refusal:
            raise invalid(refusal.kind, f"messages.{index}: {refusal.message}") from None
        if not message.blocks and (message.role != "assistant" or index < len(messages) - 1):
            raise invalid(
                "empty_message",
                f"messages.{index}: all messages must have non-empty content "
                "except for the optional final assistant message",
            )
        read.append(message)
    return read


def _merge(messages: list[Merged]) -> list[Merged]:
    turns: list[Merged] = []
    for turn in messages:
        if turns and turns[-1].role == turn.role:
            turn = Merged(turn.role, turns.pop().blocks + turn.blocks)
        turns.append(turn)
    return turns


# Clients resend their whole history, so nearly every message has been read before.
@lru_cache(maxsize=8_192)
def _read_message(raw: bytes) -> Merged:
    message = msgspec.json.decode(raw, type=Message)
    blocks = [read_block(block, message.role) for block in as_list(message.content or [])]
    if message.output_config or message.clear_at:
        if message.role != "system":
            raise invalid("shape", "only a system message can have `output_config` or `clear_at`")
        settings = digest([message.output_config, message.clear_at])
        effort = str((message.output_config or {}).get("effort") or "")
        blocks.insert(0, Block("settings", 0, settings, settings, effort=effort))
    return Merged(message.role, tuple(blocks))


@lru_cache(maxsize=64)
def _read_tools(raw: bytes) -> tuple[Block, ...]:
    tools: list[Json] | None = msgspec.json.decode(raw, type=list[Json] | None)
    return tuple(map(read_tool, tools or []))


@lru_cache(maxsize=64)
def _read_system(raw: bytes) -> tuple[Block, ...]:
    system: str | list[Json] | None = msgspec.json.decode(raw, type=str | list[Json] | None)
    return tuple(read_block(block, "prompt") for block in as_list(system or []))


def _without_script_tokens(turns: list[Merged]) -> list[Merged]:
    """The result of a programmatic call goes to the script. The model never reads it."""
    calls = {block.id for turn in turns for block in turn.blocks if block.by_code}
    if not calls:
        return turns

    def counted(block: Block) -> Block:
        return msgspec.structs.replace(block, tokens=0) if block.type == "tool_result" and block.id in calls else block

    return [Merged(turn.role, tuple(map(counted, turn.blocks))) for turn in turns]


def _load(block: Block, deferred: dict[str, Block]) -> Block:
    if not (loaded := [deferred[name] for name in block.references if name in deferred]):
        return block
    meaning = digest([block.digest, *(tool.digest for tool in loaded)])
    tokens = block.tokens + sum(tool.tokens for tool in loaded)
    return msgspec.structs.replace(block, digest=meaning, spelling=meaning, tokens=tokens)


def _from_last_compaction(turns: list[Merged]) -> list[Merged]:
    """The server ignores all that precedes a compaction block. A signed one must have nothing before it."""
    found = [
        (at, index, block)
        for at, turn in enumerate(turns)
        for index, block in enumerate(turn.blocks)
        if block.type == "compaction"
    ]
    if not found:
        return turns
    at, index, _ = found[-1]
    if any(block.signature for _, _, block in found):
        if len(found) > 1:
            raise invalid("compaction", "Send exactly one `compaction` block.", "compaction_block_ambiguous")
        if at or index:
            raise invalid("compaction", "The `compaction` block must come first.", "compaction_block_misplaced")
    return [Merged(turns[at].role, turns[at].blocks[index:]), *turns[at + 1 :]]
