"""The demo's client. Like any agent it resends its whole history, and knows nothing of compaction."""

import httpx
from pydantic import BaseModel, computed_field, field_serializer

from proxy.cli.demo import story
from proxy.cli.options import DEMO
from proxy.cli.terminal import Failure
from proxy.compaction.draft import RECALL
from proxy.messages.usage import Usage
from proxy.simulator import Json, Simulator, assistant, result, text, user
from proxy.web import shapes

MARKER = {"cache_control": {"type": "ephemeral"}}


class Turn(shapes.Turn):
    step: str
    sent_tokens: int  # in its last round, as upstream counted

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recalls(self) -> int:
        return self.own_calls.count(RECALL)

    @field_serializer("refusals")
    def _counted(self, refusals: list[shapes.Refusal]) -> int:
        return len(refusals)


class Played(BaseModel):
    session: shapes.Session
    turns: list[Turn]


def play(url: str, admin_token: str, sim: Simulator) -> Played:
    """Every figure in the result is read back from the proxy or the simulator."""
    history, seen = [], []
    with httpx.Client(base_url=url, headers={"x-api-key": admin_token}, timeout=60, verify=False) as http:
        http.delete(f"/sessions/{DEMO}")  # the last demo's, if there was one
        for step in story.steps():
            if step.prompt:
                history.append(user(step.prompt))
            sim.script(*step.replies)
            reply = _send(http, history)
            seen.append({"step": step.label, "sent_tokens": Usage.read(reply["usage"]).prompt})
            history.append(assistant(*reply["content"]))
            if calls := [block for block in reply["content"] if block["type"] == "tool_use"]:
                history.append(user(*map(result, calls, step.outputs)))
        turns = _json(http.get(f"/sessions/{DEMO}/turns"))["data"]
        session = _json(http.get(f"/sessions/{DEMO}"))
    return Played(session=session, turns=[turn | more for turn, more in zip(turns, seen, strict=True)])


def _send(http: httpx.Client, history: list[Json]) -> Json:
    *earlier, newest = history[-1]["content"]
    body = {
        "model": "simulated",
        "max_tokens": 1_000,
        "thinking": {"type": "adaptive"},
        "system": [text(story.SYSTEM, **MARKER)],
        "tools": story.TOOLS,
        "messages": [*history[:-1], user(*earlier, newest | MARKER)],
    }
    return _json(http.post("/v1/messages", json=body, headers={"x-api-key": "demo", "x-compact-session": DEMO}))


def _json(response: httpx.Response) -> Json:
    if response.status_code != 200:
        raise Failure(f"the demo got {response.status_code} from {response.url.path}: {response.text}")
    return dict(response.json())
