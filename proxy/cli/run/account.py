"""What a run says when its command has ended."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from proxy.cli.terminal import LIST_PRICES, NEEDS_A_KEY, Costs, Failure, count, show_command, verdict
from proxy.settings import SINGLE_TENANT, Settings

if TYPE_CHECKING:
    from starlette.types import Message

LOG_FILE = "run.log"


@dataclass
class Traffic:
    """What the proxy has answered."""

    sessions: set[str] = field(default_factory=set)
    status: int | None = None  # of the last turn
    body: bytes = b""  # its end, if it failed
    steered: bool = False  # a slash command was answered, which takes no turn

    def note(self, message: "Message") -> None:
        if message["type"] == "http.response.start":
            self.sessions.update(value.decode() for name, value in message["headers"] if name == b"x-compact-session")
            self.status, self.body = message["status"], b""
        elif self.status != 200:
            self.body = message.get("body") or self.body

    def failure(self) -> str | None:
        if self.status in (None, 200):
            return None
        cause = ""
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            error = json.loads(self.body)  # Bedrock's has its message at the top
            cause = ": " + str(error.get("error", error)["message"]).removeprefix("compact-proxy: ")[:300]
        return f"the last request failed with status {self.status}{cause}"


def account(settings: Settings, traffic: Traffic, since: float, variables: list[str]) -> list[str]:
    if traffic.status is None and traffic.steered:
        return []
    if traffic.status is None:
        return [f"no conversation came through; the command has to take its base URL from {' or '.join(variables)}"]
    lines, failure = _savings(settings, traffic.sessions, since), traffic.failure()
    if failure or not lines:
        lines += [failure or "no turn was recorded", f"the proxy's log is {settings.data_dir / LOG_FILE}"]
    return lines


def _savings(settings: Settings, sessions: set[str], since: float) -> list[str]:
    """A resumed session has earlier turns, which are not this run's."""
    from proxy.cli.reading import opened
    from proxy.web.reports import SessionReport

    try:
        with opened(settings, tenant=SINGLE_TENANT) as reader:
            reports = {id: SessionReport(reader, id) for id in sessions if reader.session(id)}
            own = {id: [t for t in each.turns().data if t.at.timestamp() >= since] for id, each in reports.items()}
            made = sum(c.at.timestamp() >= since for each in reports.values() for c in each.compactions().data)
    except Failure as error:
        return [f"what was saved is not known: {error}"]
    if not (turns := [turn for each in own.values() for turn in each]):
        return []
    history = max(turn.history_tokens for turn in turns)
    view = max(turn.shadow_tokens or turn.view_tokens for turn in turns)
    costs = Costs.of(*(turn.savings for turn in turns))
    result = verdict(costs, shadow=settings.shadow)
    note = "" if costs.cost_usd is None else f". {LIST_PRICES}"
    database = " --database-url …" * bool(settings.database_url)  # it may hold a password
    sizes = f"{count(len(turns), 'turn')}, {count(made, 'compaction')}, peak {history:,} → {view:,} tokens"
    saving = f"; {'in shadow mode, ' if settings.shadow else ''}the proxy {result} on input{note}"
    return [
        sizes + (f". {NEEDS_A_KEY}" if all(turn.subscription for turn in turns) else saving),
        f"to read it: {show_command(max(own, key=lambda id: len(own[id])), settings.data_dir)}{database}",
    ]
