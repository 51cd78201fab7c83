"""A request's body, split into raw slices so that what we do not touch goes upstream as it came."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from propcache import cached_property

from proxy.messages.blocks import as_blocks, unmarked
from proxy.messages.codec import Json, decode, digest, encode
from proxy.messages.errors import ApiError
from proxy.messages.history import History
from proxy.messages.tokens import block_tokens, text_tokens

MAX_MESSAGES = 100_000
MAX_MODEL_CHARS = 2_048  # the name is kept in memory, as a key
MAX_USER_CHARS = 512  # a user's id must fit in an index of PostgreSQL
MAX_VALUES = 2_000_000  # a parsed value takes far more memory than its JSON
PREFIX_FIELDS = ("system", "tools")
CLIENT_TOOL_TYPES = ("custom", "bash_", "text_editor_", "computer_", "memory_", "browser_toolset_", "wait_")
OLDER_CLAUDE_CODE_USER = re.compile(r"(user_[0-9a-f]+_account_[0-9a-f-]*)_session_[0-9a-f-]{36}")
JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
# Skips plain text and whole surrogate pairs, then matches half of a pair.
LONE_SURROGATE = re.compile(rb"(?is)(?:[^\\]++|\\ud[89ab]..\\ud[c-f]|\\(?!ud[89a-f]).)*+\\ud")

# One pass over the body: it goes one level into each field, and leaves what is there as bytes.
_Field = list[msgspec.Raw] | dict[str, msgspec.Raw] | str | int | float | bool | None
_split = msgspec.json.Decoder(dict[str, _Field]).decode

LOGIN_TOKEN = "sk-ant-oat"


class Parameters(msgspec.Struct):
    """The fields that the proxy reads. All others pass unread."""

    model: Annotated[str, msgspec.Meta(max_length=MAX_MODEL_CHARS)]
    max_tokens: int | None = None
    stream: bool | None = None
    thinking: Json | None = None
    tool_choice: Json | None = None
    cache_control: Json | None = None
    output_config: Json | None = None
    thread: Json | None = None
    compaction: Any = None
    resumption: Any = None
    fallback_credit_token: Any = None
    mcp_servers: Any = None
    metadata: Any = None


class _ClaudeCodeUser(msgspec.Struct):
    account_uuid: str  # empty with an API key
    device_id: str
    session_id: str


class Prefix(msgspec.Struct, frozen=True):
    """What is measured about the prefix: the tools and the system prompt."""

    tokens: int
    digest: bytes  # of what the cache depends on, which leaves out markers and deferred tools
    tool_names: frozenset[str]
    server_tools: bool
    lifetimes: tuple[str, ...]  # of its cache markers
    marked_tokens: int  # of the prefix up to its last marker


@dataclass(frozen=True)
class Sent:
    """All the text of a request: its history, with any gaps, and its prefix."""

    history: History
    prefix_json: bytes

    @property
    def prefix(self) -> list[Json]:
        """The tools, and the blocks of the system prompt."""
        fields = decode(self.prefix_json)
        return [unmarked(item) for item in [*(fields.get("tools") or []), *as_blocks(fields.get("system"))]]


class Request:
    def __init__(self, tenant: str, body: bytes, model: str | None = None) -> None:
        """Parse a body, or raise ApiError. Pass `model` on a route that names it outside the body."""
        self.tenant, self.body = tenant, body
        if _has_too_many_values(body):
            raise ApiError(413, f"the body holds more than {MAX_VALUES:,} JSON values")
        try:
            self.fields: Json = _split(body)
            if not isinstance(raws := self.fields.pop("messages", None), list):
                raise msgspec.ValidationError("there is no such list")
            rest = {key: value for key, value in self.fields.items() if key not in PREFIX_FIELDS}
            self.parameters = msgspec.convert(decode(encode(rest)) | ({"model": model} if model else {}), Parameters)
            self.prefix_json = encode({key: self.fields[key] for key in PREFIX_FIELDS if key in self.fields})
            self.prefix = prefix_of(self.prefix_json)
        except msgspec.ValidationError as error:
            needed = "a `messages` list" if model else "`model` and a `messages` list"
            raise ApiError(400, f"the body must be an object with {needed}: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause = "a string holds half of a surrogate pair" if LONE_SURROGATE.match(body) else error
            raise ApiError(400, f"the body is not valid JSON: {cause}") from None
        except RecursionError:
            raise ApiError(400, "the body's JSON is nested too deeply") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise ApiError(400, f"`system` or `tools` has a missing or mistyped field: {error}") from None
        if len(raws) > MAX_MESSAGES or not (raws or self.thread == "continue"):
            raise ApiError(400, f"`messages` must hold 1 to {MAX_MESSAGES:,} messages, not {len(raws):,}")
        self.history = History(tenant, raws)

    @cached_property
    def user(self) -> str | None:
        metadata = self.parameters.metadata
        named = metadata.get("user_id") if isinstance(metadata, dict) else None
        return (user_named(named) or None) if isinstance(named, str) else None

    @property
    def thread(self) -> str | None:
        return (self.parameters.thread or {}).get("type")

    @property
    def manual_thinking(self) -> bool:
        return (self.parameters.thinking or {}).get("type") == "enabled"

    @property
    def wants_binding_errors(self) -> bool:
        binding = (self.parameters.thinking or {}).get("block_binding")
        return isinstance(binding, dict) and binding.get("prefix_mismatch_behavior") == "error"

    @property
    def forces_tool(self) -> bool:
        return (self.parameters.tool_choice or {}).get("type") in ("any", "tool")

    @property
    def chooses_tools_freely(self) -> bool:
        """Whether the model may call any tool, or none."""
        return (self.parameters.tool_choice or {}).get("type") in (None, "auto")

    @property
    def rules_out_other_tools(self) -> bool:
        """Whether the model must call one named tool, or no tool at all."""
        return (self.parameters.tool_choice or {}).get("type") in ("tool", "none")

    @property
    def repeats_earlier(self) -> bool:
        """Whether upstream compacts this request or compares it with an earlier one. If so, it gets no new edits."""
        resumes = isinstance(self.parameters.resumption, dict) and self.parameters.resumption.get("token")
        return bool(self.parameters.compaction or resumes or self.parameters.fallback_credit_token)

    @property
    def shows_progress_notes(self) -> bool:
        """Whether the thinking blocks hold notes for the user, and not reasoning."""
        thinking = self.parameters.thinking or {}
        return thinking.get("display") == "updates" or thinking.get("type") == "between_tools"

    @property
    def allows_no_output(self) -> bool:
        """Whether upstream would accept this request with `max_tokens: 0`."""
        return not (self.manual_thinking or self.forces_tool or (self.parameters.output_config or {}).get("format"))

    @property
    def allows_plain_answer(self) -> bool:
        """Whether the model can answer this request in free text, with no way to run a server tool."""
        shaped = self.forces_tool or (self.parameters.output_config or {}).get("format")
        return not (shaped or self.prefix.server_tools or self.parameters.mcp_servers)

    def with_tools(self, extra: Sequence[Json]) -> Json:
        """The fields, with more tools after the client's own."""
        return self.fields | ({"tools": [*(self.fields.get("tools") or []), *extra]} if extra else {})


def user_named(id: str) -> str:
    """The end user in a `metadata.user_id`. Claude Code writes its session into the id too, and that is removed."""
    try:
        ids = msgspec.json.decode(id, type=_ClaudeCodeUser)
        user = ids.account_uuid or ids.device_id
    except (msgspec.DecodeError, RecursionError):
        user = older[1] if (older := OLDER_CLAUDE_CODE_USER.fullmatch(id)) else id
    return user[:MAX_USER_CHARS].replace("\0", " ")  # PostgreSQL takes no NUL


def _has_too_many_values(body: bytes) -> bool:
    """Guard memory before parsing. The cheap checks come first, since removing the strings is slow."""
    if len(body) <= 4 * MAX_VALUES or _count_values(body) <= MAX_VALUES:
        return False
    return _count_values(JSON_STRING.sub(b"", body)) > MAX_VALUES


def _count_values(json: bytes) -> int:
    """An upper bound on the values in some JSON: a comma or an opening bracket comes before each."""
    return len(json) - len(json.translate(None, b",[{"))


def prefix_of(json: bytes) -> Prefix:
    fields = decode(json)
    blocks, definitions = as_blocks(fields.get("system")), fields.get("tools") or []
    loaded = [tool for tool in definitions if not tool.get("defer_loading")]
    sizes = [*(text_tokens(encode(tool).decode()) for tool in loaded), *map(block_tokens, blocks)]
    marked = max((count for count, item in enumerate(loaded + blocks, 1) if item.get("cache_control")), default=0)
    markers = [item.get("cache_control") for item in definitions + blocks]
    return Prefix(
        tokens=sum(sizes),
        marked_tokens=sum(sizes[:marked]),
        digest=digest(encode([unmarked(item) for item in loaded + blocks])),
        tool_names=frozenset(tool.get("name", "") for tool in definitions),
        server_tools=any(not (tool.get("type") or "custom").startswith(CLIENT_TOOL_TYPES) for tool in definitions),
        lifetimes=tuple(marker.get("ttl", "5m") for marker in markers if marker),
    )


def is_login(header: str) -> bool:
    """Whether an `authorization` or `x-api-key` value is a subscription login. Some clients send one as a key."""
    return header.strip().rpartition(" ")[2].startswith(LOGIN_TOKEN)
