"""Histories written in a line or two, and the pipeline run on them with no socket in between."""

from dataclasses import replace

import msgspec

from proxy.compaction.checkpoint import Summary
from proxy.compaction.draft import Draft, Limits
from proxy.compaction.pipeline import SPILL, compact
from proxy.compaction.policy import PRESETS, Policy
from proxy.compaction.summary import covered
from proxy.compaction.view import View
from proxy.messages.codec import decode, encode
from proxy.messages.history import History
from proxy.planner.decision import CUTS, Account, Moment, decide
from proxy.simulator import Api, assistant, call, result, user
from proxy.tools import recall
from tests.support import MODEL, TOOLS, filler, flat

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}
UNASKED = ("auto", "idle")
OPENING = [user("Fix the build.")]


def step(name, output="ok", *, error=False, **arguments):
    asked = call(name, **arguments)
    return [assistant(asked), user(result(asked, output, **({"is_error": True} if error else {})))]


def reads(count, chars=1500, name="file"):
    paths = [f"src/{name}_{number}.py" for number in range(count)]
    return [message for path in paths for message in step("read", filler(path, chars), path=path)]


def says(words):
    return [assistant("Noted."), user(words)]


def history(messages):
    return History("tenant", [msgspec.Raw(encode(message)) for message in messages])


class Compacted:
    """One run of the pipeline. The simulator checks each view that it gives."""

    def __init__(self, messages, after=None, *, summary=None, preset="balanced", limits=(), model=MODEL, **numbers):
        defaults = PRESETS[preset] or {"budget_tokens": 8_000}
        given = {"policy": Policy(**defaults | numbers), "tools": [recall.DEFINITION]} | dict(limits)
        view = View.of(history(messages), after and after.view.checkpoint)
        limits = Limits(**{"adds_tools": given["policy"].own_tools == "always"} | given)
        outcomes = [compact(view, limits, SPILL)]
        asked = next((reason for reason, cut in CUTS.items() if cut.trigger == limits.trigger not in UNASKED), None)
        moment = Moment(asked, expired=limits.trigger == "idle")
        reason = decide(Draft(outcomes[0].view, limits), Account(0, 0, 0, 0), moment).reason
        if reason in CUTS:
            outcomes.append(compact(outcomes[0].view, limits, CUTS[reason].stages))
        self.wanted_summary = outcomes[-1].summary_tokens is not None
        if summary and self.wanted_summary:
            limits = replace(limits, summary=Summary(covered(view), summary))
            outcomes[-1] = compact(outcomes[0].view, limits, CUTS[reason].stages)
        assert not any(outcome.faults for outcome in outcomes)
        self.view, self.stages = outcomes[-1].view, [stage for outcome in outcomes for stage in outcome.stages]
        self.tokens = self.view.tokens
        self.messages = [decode(raw) for raw in self.view.render()]
        self.text = flat(self.messages)
        tools = [*TOOLS, {"type": "wait_20261101", "name": "wait"}]
        body = {"model": model, "max_tokens": 1, "container": "box", "tools": tools, "messages": self.messages}
        Api(binds_thinking=False).accept(encode(body))

    @property
    def carry_over(self):
        """Both its texts."""
        return f"{self.carried('assistant')}\n\n{self.carried('user')}"

    def carried(self, role):
        (entry,) = (e for e in self.view.entries if e.origin == "carry-over" and e.message.role == role)
        return entry.message.blocks[0]["text"]

    def blocks(self, kind):
        contents = [message["content"] for message in self.messages if isinstance(message["content"], list)]
        return [block for content in contents for block in content if block["type"] == kind]

    @property
    def results(self):
        return [block["content"] for block in self.blocks("tool_result")]
