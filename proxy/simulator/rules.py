"""What the API refuses in a request: a function for each rule or limit, in the API's words where they are known."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import msgspec

from proxy.simulator.content import SERVER_CALLS, THINKING, Attachment, Block, voided
from proxy.simulator.prompt import Prompt
from proxy.simulator.shapes import Refusal, invalid

NO_FORCED_TOOL = re.compile(r"claude-((fable|mythos)-5-[12]|(opus|sonnet)-5-5)\b")
ONLY_FROM = {"tool_result": "user", "tool_addition": "system", "tool_removal": "system"} | dict.fromkeys(
    ("tool_use", *SERVER_CALLS, *THINKING), "assistant"
)
SYSTEM_BLOCKS = frozenset({"text", "tool_addition", "tool_removal", "settings"})

MANY_IMAGES = 20


def check_history(prompt: Prompt) -> None:
    _tool_names(prompt)
    _task_budget(prompt)
    # The start of a continued thread is on the server, so nothing can be said of how the rest fits it.
    if (prompt.request.thread or {}).get("type") == "continue":
        return
    _first_message(prompt)
    _block_roles(prompt)
    _system_messages(prompt)
    _unique_ids(prompt)
    _fallbacks(prompt)
    _pairing(prompt)
    _programmatic_results(prompt)
    _server_pairing(prompt)
    _citations_by_position(prompt)
    _web_citations(prompt)
    _tool_references(prompt)
    _trailing_thinking(prompt)


def check_answerable(prompt: Prompt) -> None:
    """The rules that apply to a request for a message, but not to a count of tokens."""
    if prompt.request.max_tokens is None:
        raise invalid("shape", "max_tokens: Field required")
    _prefill(prompt)
    _container(prompt)
    _warming(prompt)
    _forced_tool(prompt)
    _manual_thinking(prompt)


def _tool_names(prompt: Prompt) -> None:
    names = [tool.name for tool in prompt.tools if tool.name]
    if len(names) != len(set(names)):
        raise invalid("duplicate_tool", "tools: Tool names must be unique.")


def _task_budget(prompt: Prompt) -> None:
    if prompt.request.remaining_budget is None:
        return
    if prompt.request.compaction or any(block.type == "compaction" and block.signature for block in prompt.content):
        raise invalid(
            "task_budget",
            "output_config.task_budget.remaining: cannot be used with `compaction` or a signed `compaction` block",
        )


def _first_message(prompt: Prompt) -> None:
    first = prompt.turns[0]
    if first.role != "user" and not (first.blocks and first.blocks[0].type == "compaction"):
        raise invalid("first_message", 'messages: first message must use the "user" role')


def _block_roles(prompt: Prompt) -> None:
    for at, turn in enumerate(prompt.turns):
        role = turn.role
        for block in turn.blocks:
            if ONLY_FROM.get(block.type, role) != role or (role == "system" and block.type not in SYSTEM_BLOCKS):
                raise invalid("block_role", f"messages.{at}: `{block.type}` blocks cannot be in {role} messages")


def _system_messages(prompt: Prompt) -> None:
    turns = prompt.turns
    for at, turn in enumerate(turns):
        if turn.role != "system":
            continue
        if turns[at - 1].role != "user" and not turns[at - 1].blocks[-1].is_server_result:
            raise invalid("system_placement", f"messages.{at}: a system message must follow a user turn")
        if at + 1 < len(turns) and turns[at + 1].role != "assistant":
            raise invalid("system_placement", f"messages.{at}: a system message must be last or precede an assistant's")


def _unique_ids(prompt: Prompt) -> None:
    ids = Counter(block.id for block in prompt.content if block.type == "tool_use" or block.type in SERVER_CALLS)
    if ids.total() > len(ids):
        raise invalid("duplicate_id", f"messages: `tool_use` ids must be unique: {ids.most_common(1)[0][0]}")


def _fallbacks(prompt: Prompt) -> None:
    for at, message in enumerate(prompt.messages):
        if message.role == "assistant" and any(block.type == "fallback" for block in message.blocks):
            for index in voided([(block.type, block.id) for block in message.blocks]):
                raise invalid(
                    "fallback",
                    f"messages.{at}.content.{index}: `{message.blocks[index].type}` blocks "
                    "before the final `fallback` block cannot be sent back",
                )


def _pairing(prompt: Prompt) -> None:
    due: set[str] = set()
    running: set[str] = set()
    for at, turn in enumerate(prompt.turns):
        calls = set()
        leading = True
        for block in turn.blocks:
            if block.type != "tool_result":
                leading = False
                if block.type == "tool_use":
                    calls.add(block.id)
                continue
            if block.id not in due and block.id not in running:
                raise invalid(
                    "orphan_result",
                    f"messages.{at}: unexpected `tool_use_id` found in `tool_result` blocks: {block.id}",
                )
            if leading:
                due.discard(block.id)
            running.discard(block.id)
            if block.running:
                _wait_tool(prompt)
                running.add(block.id)
        _none_due(due, at - 1)
        due = calls
    _none_due(due, len(prompt.turns) - 1)


def _none_due(due: set[str], at: int) -> None:
    if due:
        raise invalid(
            "unanswered_call",
            f"messages.{at}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            + ", ".join(sorted(due)),
        )


def _wait_tool(prompt: Prompt) -> None:
    if not any(tool.id == "wait_20261101" for tool in prompt.tools):
        raise invalid("async_result", 'A result with `status: "running"` requires the `wait_20261101` tool.')


def _script_results(prompt: Prompt) -> list[tuple[int, Block]]:
    """The results of programmatic calls, each with the place of its turn."""
    calls = {block.id for turn in prompt.turns for block in turn.blocks if block.by_code}
    if not calls:
        return []
    return [
        (at, block)
        for at, turn in enumerate(prompt.turns)
        for block in turn.blocks
        if block.type == "tool_result" and block.id in calls
    ]


def _programmatic_results(prompt: Prompt) -> None:
    for at, result in _script_results(prompt):
        if not result.text_only:
            raise invalid("programmatic", f"messages.{at}: the result of a programmatic tool call can only hold text")
        if any(block.type != "tool_result" for block in prompt.turns[at].blocks):
            raise invalid(
                "programmatic",
                f"messages.{at}: a message that answers a programmatic tool call can only hold `tool_result` blocks",
            )


def _container(prompt: Prompt) -> None:
    """A request that brings a script its results must name the container in which the script waits."""
    container = prompt.request.container
    if container.get("id") if isinstance(container, dict) else container:
        return
    for at, _ in _script_results(prompt)[-1:]:
        if not any(turn.role == "assistant" and turn.blocks for turn in prompt.turns[at:]):
            raise invalid(
                "container",
                "container_id is required when there are pending tool uses generated by code execution with tools.",
            )


def _server_pairing(prompt: Prompt) -> None:
    """A server call pairs by id, and its result may open a later assistant message."""
    pending: dict[str, Block] = {}
    for at, turn in enumerate(prompt.turns):
        for block in turn.blocks:
            if block.type in SERVER_CALLS:
                pending[block.id] = block
            elif block.is_server_result:
                if not pending.pop(block.id, None):
                    raise invalid(
                        "orphan_result",
                        f"messages.{at}: unexpected `tool_use_id` found in `{block.type}` blocks: {block.id}",
                    )
            elif pending and turn.role == "user" and block.type != "tool_result":
                call = next(iter(pending.values()))
                raise invalid(
                    "pending_server_call",
                    f"messages.{at}: `{call.name}` tool use with id `{call.id}` "
                    f"was found without a corresponding `{call.name}_tool_result` block",
                )


def _citations_by_position(prompt: Prompt) -> None:
    # Whether the API refuses a citation of the wrong source is not known. A strict stand-in assumes that it does.
    content = prompt.content
    sources: dict[str, list[Attachment]] = defaultdict(list)
    for attachment in (attachment for block in content for attachment in block.attachments):
        sources[attachment.type].append(attachment)
    for citation in (citation for block in content for citation in block.citations):
        if citation.type == "web_search_result":
            continue
        field = f"{citation.type}_index"
        if not 0 <= citation.index < len(sources[citation.type]):
            raise invalid("citation", f"citations: {field} {citation.index} names no {citation.type} in the request")
        source = sources[citation.type][citation.index]
        if citation.title not in ("", source.title) or citation.origin not in ("", source.origin):
            raise invalid("citation", f"citations: {field} {citation.index} is not the {citation.type} that is cited")


def _web_citations(prompt: Prompt) -> None:
    found: set[str] = set()
    for block in prompt.content:
        if block.type == "web_search_tool_result":
            found.update(attachment.origin for attachment in block.attachments)
        for citation in block.citations:
            if citation.type == "web_search_result" and citation.origin not in found:
                raise invalid("citation", "citations: Could not find search result for citation index.")


def _tool_references(prompt: Prompt) -> None:
    known = {tool.name for tool in prompt.tools}
    for block in prompt.content:
        if block.type == "tool_addition":
            known.add(block.name)
        for name in block.references:
            if name not in known:
                raise invalid("tool_reference", f"Tool reference '{name}' not found in available tools")


def _trailing_thinking(prompt: Prompt) -> None:
    # Reports differ on whether this holds before the final message. A strict stand-in assumes that it does.
    for at, turn in enumerate(prompt.turns):
        if turn.blocks and turn.blocks[-1].type == "thinking":
            raise invalid(
                "trailing_thinking", f"messages.{at}: The final block in an assistant message cannot be `thinking`."
            )


def _prefill(prompt: Prompt) -> None:
    last = prompt.turns[-1]
    if last.role != "assistant" or not last.blocks or prompt.request.compaction or prompt.request.is_before(4, 6):
        return
    end = last.blocks[-1]
    paused = end.type in SERVER_CALLS or end.is_server_result or end.type == "compaction"
    if not paused:
        raise invalid(
            "prefill",
            "This model does not support assistant message prefill. The conversation must end with a user message.",
        )


def _warming(prompt: Prompt) -> None:
    """A request that only warms the cache cannot ask for anything that implies output."""
    request = prompt.request
    if request.max_tokens != 0:
        return
    asked = {
        "`stream`": request.stream,
        "`enabled` thinking": (request.thinking or {}).get("type") == "enabled",
        "`output_config.format`": (request.output_config or {}).get("format"),
        "a forced `tool_choice`": (request.tool_choice or {}).get("type") in ("tool", "any"),
        "`compaction`": request.compaction,
    }
    if conflicts := [name for name, is_set in asked.items() if is_set]:
        raise invalid("warming", f"max_tokens: 0 cannot be used with {' or '.join(conflicts)}")


def _forced_tool(prompt: Prompt) -> None:
    request = prompt.request
    if (request.tool_choice or {}).get("type") in ("tool", "any") and NO_FORCED_TOOL.match(request.model):
        raise invalid("forced_tool", 'tool_choice: type "tool" and "any" are not supported for this model.')


def _manual_thinking(prompt: Prompt) -> None:
    """A tool loop is one assistant turn, however many messages it takes, and that turn must open with thinking."""
    if (prompt.request.thinking or {}).get("type") != "enabled":
        return
    opening = None
    for at, turn in reversed(list(enumerate(prompt.turns))):
        if turn.role == "user" and turn.blocks[0].type != "tool_result":
            break
        if turn.role == "assistant" and turn.blocks:
            opening = at
    if opening is None:
        return
    kinds = [block.type for block in prompt.turns[opening].blocks]
    found = kinds[0]
    # A fallback voids the thinking that the turn opened with.
    if found not in THINKING and found != "compaction" and "fallback" not in kinds:
        raise invalid(
            "thinking_missing",
            f"messages.{opening}.content.0.type: Expected `thinking` or `redacted_thinking`, but found `{found}`. "
            "When `thinking` is enabled, a final `assistant` message must start with a thinking block.",
        )


@dataclass(slots=True)
class Limits:
    """How much a request may hold, besides tokens. The API does not publish the first two, so they start off."""

    json_values: int | None = None
    document_text: int | None = None  # In characters.
    media: int = 600  # Images and PDF pages together. Models with a window of 200,000 take 100.
    image_side: int = 8_000  # In pixels.
    many_image_side: int = 2_000  # In a request with more than twenty images.


def check_limits(raw: bytes, prompt: Prompt, limits: Limits) -> None:
    attachments = {
        f"messages.{at}.content.{index}{attachment.path}": attachment
        for at, message in enumerate(prompt.messages)
        for index, block in enumerate(message.blocks)
        for attachment in block.attachments
    }
    _json_values(raw, limits)
    _document_text(attachments, limits)
    _media(attachments, limits)
    _image_sides(attachments, limits)


def _json_values(raw: bytes, limits: Limits) -> None:
    if limits.json_values is None:
        return
    count, waiting = 0, [msgspec.json.decode(raw)]
    while waiting:
        value = waiting.pop()
        count += 1
        waiting += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if count > limits.json_values:
        raise invalid(
            "json_values",
            "The request body holds more JSON values than the limit. Send a request with fewer values.",
            "request_json_values_limit_exceeded",
        )


def _document_text(attachments: dict[str, Attachment], limits: Limits) -> None:
    characters = sum(attachment.characters for attachment in attachments.values())
    if limits.document_text is not None and characters > limits.document_text:
        raise invalid(
            "document_text",
            "The request's PDFs, cited documents and web search results hold too much text. Send less text.",
            "document_text_limit_exceeded",
        )


def _media(attachments: dict[str, Attachment], limits: Limits) -> None:
    pages = sum(attachment.pages for attachment in attachments.values())
    images = sum(attachment.type == "image" for attachment in attachments.values())
    if pages + images > limits.media:
        raise invalid("media", f"Too much media: {pages} document pages + {images} images > {limits.media}")


def _image_sides(attachments: dict[str, Attachment], limits: Limits) -> None:
    sides = {path: attachment.side for path, attachment in attachments.items() if attachment.type == "image"}
    many = len(sides) > MANY_IMAGES
    limit = min(limits.image_side, limits.many_image_side) if many else limits.image_side
    if paths := [path for path, side in sides.items() if side > limit]:
        raise Refusal(
            400,
            f"{paths[0]}.image.source.base64.data: At least one of the image dimensions exceed max allowed size"
            f"{' for many-image requests' if many else ''}: {limit} pixels",
            kind="image_side",
            code="image_dimensions_too_large",
            details={"max_side_length_pixels": limit, "paths": paths},
        )
