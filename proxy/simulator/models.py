"""What stands in for a model: any function from the request to a reply."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
from propcache import cached_property

from proxy.simulator.blocks import Json, call, text, thinking
from proxy.simulator.cache import Usage
from proxy.simulator.clouds import Anthropic, form_of


@dataclass
class Received:
    """A request as it arrived and, once it is answered, how that went."""

    method: str
    path: str  # with its escapes
    query: str
    headers: Mapping[str, str]
    raw: bytes
    request_id: str
    status: int | None = None
    error: str | None = None
    reply: Json | None = None
    usage: Usage | None = None

    @cached_property
    def form(self) -> Anthropic:
        return form_of(self.path)

    @cached_property
    def body(self) -> Json:
        return msgspec.json.decode(self.raw, type=Json)

    @property
    def messages(self) -> list[Json]:
        return list(self.body["messages"])

    @property
    def is_summary(self) -> bool:
        return self.headers.get("x-compact-purpose") == "summary"

    @property
    def is_ping(self) -> bool:
        return self.headers.get("x-compact-purpose") == "keep-warm" and self.body.get("max_tokens") == 0


@dataclass(frozen=True)
class Reply:
    """For more than content: another stop reason than it implies, or further keys of the message and its usage."""

    content: str | Sequence[str | Json]
    stop_reason: str | None = None
    fields: Json = field(default_factory=dict)  # Such as `container` or `safeguard_results`.
    usage: Json = field(default_factory=dict)  # Such as `iterations`. It is reported, but does not change the bill.


Said = str | Json | Sequence[str | Json] | Reply
Model = Callable[[Received], Said | Awaitable[Said]]

SUMMARY_SECTIONS = (
    "Request and intent",
    "Key concepts",
    "Files and code",
    "Errors and fixes",
    "Problem solving",
    "User messages",
    "Pending tasks",
    "Current work",
    "Next step",
)


def acknowledge(request: Received) -> Said:
    return "Done."


def summarise(request: Received) -> Said:
    return "\n".join(f"{number}. {title}: (simulated summary)" for number, title in enumerate(SUMMARY_SECTIONS, 1))


def tool_loop(calls: int = 40) -> Model:
    """A model that calls the request's first tool so many times in a row, and then answers."""

    def model(request: Received) -> Said:
        tools = request.body.get("tools")
        thinks = (request.body.get("thinking") or {}).get("type") in ("enabled", "adaptive")
        opening = [thinking()] if thinks else []
        step = _last_step(request.messages) + 1
        if not tools or step > calls:
            return [*opening, text("Done.")]
        name = tools[0].get("name", "tool")
        # The id carries the count, because a compacted history no longer shows every call.
        id = f"toolu_{request.request_id}_{step}"
        return [*opening, text(f"Step {step} of {calls}."), call(name, _arguments(tools[0], step), id=id)]

    return model


def _last_step(messages: list[Json]) -> int:
    match next((message["content"] for message in reversed(messages) if message["role"] == "user"), None):
        case [{"tool_use_id": str(id)}, *_] if (step := id.rpartition("_")[2]).isdecimal():
            return int(step)
        case _:
            return 0


def _arguments(tool: Json, step: int) -> Json:
    schema = tool.get("input_schema", {})
    placeholders = {"integer": step, "number": step, "boolean": False, "array": [], "object": {}}
    return {
        name: placeholders.get(str(schema.get("properties", {}).get(name, {}).get("type")), f"step-{step}")
        for name in schema.get("required", [])
    }
