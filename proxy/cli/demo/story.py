"""The demo's script, and the agent that plays it. The agent works on the billing service in `project.py`.

Nothing here tells the proxy what to do. The sizes of these texts are what sets off its stages.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import httpx

from proxy.cli.demo.project import (
    DECEMBER,
    GATEWAY,
    INVOICE,
    LISTING,
    MONEY,
    NEW_TEST,
    NOVEMBER,
    PER_INVOICE,
    PER_LINE,
    TAX,
    bank_statement,
    export,
    failing_tests,
    mismatched,
    payments_log,
    rechecked,
)
from proxy.cli.options import DEMO
from proxy.cli.terminal import Failure
from proxy.compaction.draft import RECALL
from proxy.messages.usage import Usage
from proxy.simulator import Json, Model, Received, Simulator, assistant, call, result, text, thinking, user
from proxy.simulator.app import Said

SYSTEM = "You are a coding agent in the repository of a billing service. Test what you change, and be brief."
TASK = (
    "Some of our invoices are a cent off from what the card was charged. Find out why and fix it, with a test. "
    "Do not change invoices that have already been sent."
)
TOOLS = [
    {
        "name": name,
        "description": description,
        "input_schema": {"type": "object", "properties": {field: {"type": "string"} for field in fields}},
    }
    for name, description, fields in (
        ("bash", "Run a shell command.", ["command"]),
        ("read", "Read a file.", ["path"]),
        ("write", "Create a file.", ["path", "content"]),
        ("edit", "Replace text in a file.", ["path", "old", "new"]),
    )
]
MARKER = {"cache_control": {"type": "ephemeral"}}
FIRST = mismatched(NOVEMBER)[0]


@dataclass(frozen=True)
class Step:
    """One turn."""

    label: str  # what is new in its request
    reply: Said | Model
    outputs: Sequence[str] = ()  # of the reply's calls
    prompt: str = ""
    first: Said | None = None  # a call to one of the proxy's tools, which the model makes before its reply


def play(url: str, admin_token: str, sim: Simulator) -> Json:
    """Sends each step, with the whole history as any agent does. Returns the session and its turns, as recorded."""
    history, seen = [], []
    with httpx.Client(base_url=url, headers={"x-api-key": admin_token}, timeout=60, verify=False) as http:
        http.delete(f"/sessions/{DEMO}")  # the last demo's, if there was one
        for step in [*_find_the_cause(), *_fix_it(), *_follow_up()]:
            if step.prompt:
                history.append(user(step.prompt))
            sim.script(*filter(None, [step.first, step.reply]))
            reply = _send(http, history)
            seen.append({"step": step.label, "sent_tokens": Usage.read(reply["usage"]).prompt})
            history.append(assistant(*reply["content"]))
            if calls := [block for block in reply["content"] if block["type"] == "tool_use"]:
                history.append(user(*map(result, calls, step.outputs)))
        turns = [
            turn | more | {"recalls": turn["own_calls"].count(RECALL), "refusals": len(turn["refusals"])}
            for turn, more in zip(_json(http.get(f"/sessions/{DEMO}/turns"))["data"], seen, strict=True)
        ]
        return {"session": _json(http.get(f"/sessions/{DEMO}")), "turns": turns}


def _send(http: httpx.Client, history: list[Json]) -> Json:
    *earlier, newest = history[-1]["content"]
    body = {
        "model": "simulated",
        "max_tokens": 1_000,
        "thinking": {"type": "adaptive"},
        "system": [text(SYSTEM, **MARKER)],
        "tools": TOOLS,
        "messages": [*history[:-1], user(*earlier, newest | MARKER)],
    }
    return _json(http.post("/v1/messages", json=body, headers={"x-api-key": "demo", "x-compact-session": DEMO}))


def _json(response: httpx.Response) -> Json:
    if response.status_code != 200:
        raise Failure(f"the demo got {response.status_code} from {response.url.path}: {response.text}")
    return dict(response.json())


def _find_the_cause() -> list[Step]:
    sources = {"invoice": INVOICE, "tax": TAX, "money": MONEY}
    read_sources = [call("read", path=f"billing/{name}.py") for name in sources]
    return [
        Step("the task", ["I'll start with the layout.", _bash("git ls-files")], [LISTING], TASK),
        Step("a file listing", [thinking("A cent off smells of rounding."), *read_sources], list(sources.values())),
        Step(
            "three modules",
            ["The money type is sound. Now for some real invoices.", call("read", path="exports/november.csv")],
            [export()],
        ),
        Step(
            "a large CSV export",
            ["That is too many to check by eye. The log may name the bad ones.", _bash("grep WARN logs/payments.log")],
            [payments_log(NOVEMBER)],
        ),
        Step(
            "a search of the log",
            ["Every mismatch has two lines or more. How is the card charged?", call("read", path="billing/gateway.py")],
            [GATEWAY],
        ),
    ]


def _fix_it() -> list[Step]:
    cause = "Found it: we round VAT on each line, and the provider rounds it once on the sum. First, a failing test."
    write_test = call("write", path="tests/test_rounding.py", content=NEW_TEST)
    fix: Said = [
        thinking("3.82 against 3.81, as expected. Sent invoices are stored, so they will not change."),
        "It fails for the right reason. VAT now comes from the invoice's net amount.",
        call("edit", path="billing/invoice.py", old=PER_LINE, new=PER_INVOICE),
    ]
    report = (
        "Fixed. `Invoice.tax` rounded VAT on each line, while the provider rounds once on the net amount, so "
        f"{len(mismatched(NOVEMBER))} of November's {len(NOVEMBER)} invoices were off. It now rounds once too. "
        "All 451 tests pass, and sent invoices are untouched."
    )
    return [
        Step("the payment code", [cause, write_test], ["Created tests/test_rounding.py"]),
        Step("a new test", _bash("pytest -v"), [failing_tests(450)]),
        Step("a long test run", fix, ["Edited billing/invoice.py"]),
        Step("the fix", _bash("pytest -q | tail -1"), ["451 passed in 0.84s"]),
        Step("passing tests", _bash("python -m billing.reconcile --month 11 --recompute -v"), [rechecked()]),
        Step("a month rechecked", report),
    ]


def _follow_up() -> list[Step]:
    entry = "- VAT is rounded once per invoice, as the payment provider does.\n"
    return [
        Step(
            "a change of subject",
            prompt="Good. Add it to the changelog.",
            first=["The search is over, so I'll put it away first.", call("compact", focus="the cause and the fix")],
            reply=call("edit", path="CHANGELOG.md", old="## Unreleased\n", new=f"## Unreleased\n{entry}"),
            outputs=["Edited CHANGELOG.md"],
        ),
        Step("a changelog entry", "It is in CHANGELOG.md, under Unreleased."),
        Step(
            "an earlier detail",
            prompt=f"Finance asks who the customer on {FIRST.number} was.",
            first=["That was in the export. Let me look it up.", call(RECALL, query=f"{FIRST.number},")],
            reply=_quote,
        ),
        Step(
            "a huge paste",
            ["I'll check all of December.", _bash("python -m billing.reconcile --month 12 --recompute")],
            [f"{len(DECEMBER)} payments, 0 mismatches ({len(mismatched(DECEMBER))} with the totals as sent)"],
            f"Here is December's bank statement. Would the new code have matched it?\n\n{bank_statement()}",
        ),
        Step("a last check", f"Yes. With the fix, all {len(DECEMBER)} of December's totals match what was charged."),
    ]


def _bash(command: str) -> Json:
    return call("bash", command=command)


def _quote(request: Received) -> Said:
    """The model answers from what the proxy recalled, and from nothing else."""
    recalled = str(request.messages[-1]["content"])
    customer, country, *_ = recalled.partition(f"> {FIRST.number},")[2].split(",")
    return f"{FIRST.number} went to {customer}, in {country}."


def summarise(request: Received) -> Said:
    return f"""1. Request and intent: find and fix one-cent gaps between invoices and card charges, with a test.
2. Key concepts: we rounded VAT on each line; the provider rounds it once, on the net amount.
3. Files and code: `Invoice.tax` in billing/invoice.py is now `vat(self.net, self.country)`. \
tests/test_rounding.py is new. billing/tax.py, money.py and gateway.py are unchanged.
4. Errors and fixes: the new test failed with 3.82 against 3.81, and passes since the edit.
5. Problem solving: logs/payments.log shows {len(mismatched(NOVEMBER))} mismatches in November, none with a single line.
6. User messages: sent invoices must not change. The fix belongs in the changelog.
7. Pending tasks: the user's latest message.
8. Current work: the fix is done, and all 451 tests pass.
9. Next step: answer the user's latest message."""
