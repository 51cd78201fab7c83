"""A request as it came from the client, and the way back."""

import re
import time
from dataclasses import dataclass, field
from typing import Protocol

from propcache import cached_property

from proxy.messages import rounds
from proxy.messages.codec import encode
from proxy.messages.errors import ApiError
from proxy.messages.history import History
from proxy.messages.request import is_login
from proxy.planner.facts import RequestOptions
from proxy.relay.routes import Route
from proxy.relay.upstream import FRAMING, Headers

SESSION_ID = re.compile(r"(?!\.+$)[ -.0-~]{1,200}")  # printable ASCII that can be one segment of a path
BUDGET = re.compile(r"0*[1-9][0-9]{0,11}")
SESSION_HEADERS = ("x-claude-code-session-id", "x-session-id", "x-opencode-session-id")


class Client(Protocol):
    started: bool

    async def start(self, status: int, headers: Headers) -> None: ...

    async def write(self, chunk: bytes, *, last: bool = False) -> None: ...


@dataclass
class Incoming:
    tenant: str
    credential: str  # its keyed hash, which by default is the tenant too
    route: Route
    headers: Headers
    body: bytes  # decoded
    wire: bytes  # as it came
    received: float = field(default_factory=time.perf_counter)

    @cached_property
    def _named(self) -> dict[bytes, bytes]:
        return dict(self.headers)

    def header(self, name: str) -> str:
        return self._named.get(name.encode(), b"").decode(errors="replace").strip()

    def sent_as(self, body: bytes) -> tuple[Headers, bytes]:
        """The headers and bytes that carry this body upstream. The client's own go as they came, even compressed."""
        if body is self.body:
            return self.headers, self.wire
        return [pair for pair in self.headers if pair[0] not in FRAMING], body

    def options(self, history: History) -> RequestOptions:
        mode, budget = self.header("x-compact").lower(), self.header("x-compact-budget")
        if mode not in ("", "off", "now"):
            raise ApiError(400, "the x-compact header takes `off` or `now`")
        if budget and not BUDGET.fullmatch(budget):
            raise ApiError(400, "the x-compact-budget header takes a number of tokens, such as 60000")
        betas = [value for name, value in self.headers if name == b"anthropic-beta"]
        betas.append(encode(self.route.header_fields.get("anthropic_beta")))
        return RequestOptions(
            off=mode == "off",
            focus=self.header("x-compact-focus") if mode == "now" else None,
            budget=int(budget) if budget else None,
            long_context=any(b"context-1m" in each for each in betas),
            claude_code=bool(self.header("x-claude-code-session-id")),
            subscription=is_login(self.header("authorization")) or is_login(self.header("x-api-key")),
            regional=self.route.regional,
            side=self._is_side(history),
        )

    def _is_side(self, history: History) -> bool:
        """Claude Code forks the history for suggestions and summaries, and marks the cache only up to the fork."""
        if kind := self.header("x-claude-code-request-class"):
            return kind in ("auxiliary", "compaction")
        recent = [history[at] for at in range(max(0, len(history) - 4), len(history))]
        marked = [at for at, message in enumerate(recent) if message.traits.marked]
        forked = bool(marked) and marked[-1] <= rounds.last_round(recent) < len(recent)
        return forked and bool(self.header("x-claude-code-session-id"))

    @cached_property
    def session(self) -> tuple[str | None, str | None]:
        """The session that the headers name, and its parent if it is a subagent's."""
        named = self.header("x-compact-session")
        if named and not SESSION_ID.fullmatch(named):
            raise ApiError(400, "the x-compact-session header takes up to 200 printable ASCII characters, and no /")
        session = named or next(filter(None, map(self._id, SESSION_HEADERS)), None)
        if session and (agent := self._id("x-claude-code-agent-id")):
            above = self._id("x-claude-code-parent-agent-id")
            return f"{session}.{agent}", f"{session}.{above}" if above else session
        return session, None if named else self._id("x-parent-session-id")

    def _id(self, header: str) -> str | None:
        return value if SESSION_ID.fullmatch(value := self.header(header)) else None
