"""Everything that reads a conversation, on repetitive input at one and at ten times the size."""

import gc
import json
import time
from functools import partial

from proxy.compaction import pipeline
from proxy.compaction.checkpoint import Summary
from proxy.compaction.draft import Limits
from proxy.compaction.policy import Policy
from proxy.compaction.rebuild import without_removed
from proxy.compaction.view import View
from proxy.messages.masking import masked_json
from proxy.messages.prose import markdown
from proxy.messages.request import Request, Sent
from proxy.messages.speech import title_of, voices_in
from proxy.simulator import assistant, call, result, text, user
from proxy.tools import recall
from proxy.tools.recall import Past

CHARS = 6_000
# What starts, or nearly starts, something that one of the patterns looks for.
UNITS = [
    " ", "\n", "\t\n", "a", "a ", "a.", "a/", "../", "-", "1", "1.", "1. a\n", "- a\n", "?", "é", "語", "\x1b[",
    "\x1b]", "<", "<a>", "<a ", "</a>", "<a></a>", "<a>\n", "<a-b>x</a-b>", "<system-reminder>",
    "<parameter name=a>", "`", "```\n", "<system-reminder>Contents of ", "<command-name>",
    "Caveat: The messages below ", "[Image ", "Action: ", "{", '{"tool":', "'", '"', '\\"', "$(", "<<a ",
    "<<a\n", "x=(a<<b)|c;", "./a & echo $! >>b; ", "cd a;", "a=b ", "sudo ", ">", "> a ", "#", "sed -", "find ",
    "git commit;", "make test ", "npm test ", "xargs -a ", "user ", "permission for ", "id: ", "[ ] a\n",
    "*** Update File: a\n", "@@\n-a\n", "<<<<<<< SEARCH\n", "a.py:1:a\n", "1\ta\n", "sk-", "password=",
    "-----BEGIN ", "\\u0041", "http://a:", "Bearer ", "eyJa.", "[a 1234567] ",
]  # fmt: skip


def round_of(name, output="ok", **arguments):
    asked = call(name, arguments)
    return [assistant(asked), user(result(asked, output))]


def places(words):
    """The same text wherever a conversation can hold one."""
    yield "typed", [assistant("Yes?"), user(words), assistant("Yes?"), user(f"{words}x")]
    yield (
        "a reply",
        [assistant(f"{words}x"), user("<output>ok</output>")] * 3 + [assistant(f"<a>{words}</a>"), user("<b>")],
    )
    yield "a system message", [assistant("Yes?"), user("Go on."), {"role": "system", "content": [text(f"{words}x")]}]
    yield "a command", round_of("bash", command=words) + round_of("bash", command=f"sed -n {words}")
    yield "a result", round_of("bash", "ID: b71x", command="a &") + round_of("bash", words, command="git commit")
    yield "a search", round_of("edit", path="a.py", old="a" * 20, new="b") + round_of("grep", words, pattern="a")
    yield "a file", round_of("read", words, path="a.py") + round_of("edit", path="a.py", old=f"{words}x", new=words)
    yield "a patch", round_of("apply_patch", patch=words) + round_of("edit", words, path="a.py", diff=words)
    yield "an argument", round_of("read", path=words) + round_of("todo_write", todos=words) + round_of(words)


def cut(request):
    limits = Limits(Policy(budget_tokens=4_000), trigger="manual", tools=[recall.DEFINITION])
    if faults := pipeline.compact(View.of(request.history), limits, pipeline.SUMMARY_FIRST).faults:
        raise faults[0]


def show(request):
    messages = list(request.history)
    return voices_in(messages), title_of(messages[-4]), markdown(messages)


def find(request):
    return recall.recall(call(recall.NAME, query="a b"), Past(request.history, False), 20_000)


def forget(request):
    sent = Sent(request.history, request.prefix_json)
    return without_removed(Summary(3, "a b"), sent, Sent(request.history.up_to(1), request.prefix_json))


READERS = {
    "a cut": cut,
    "showing": show,
    "recall": find,
    "masking keys": lambda request: masked_json([message.json for message in request.history]),
    "removed text": forget,
}


def seconds(reader, messages):
    """With the parsing and sizing of the request. Each run has a tenant of its own, so that no memo spares it."""
    body = json.dumps({"model": "m", "messages": [user("Go."), *messages, *round_of("read", path="z.py")]}).encode()
    gc.disable()  # a collection's time depends on all that earlier inputs left in memory
    try:
        started = time.process_time()
        reader(Request(str(started), body))
        return time.process_time() - started
    finally:
        gc.enable()


def growths(reader):
    """For each input: the time at ten times the size over the time at one, that longer time, and what the input was."""
    for unit in UNITS:
        small, large = (places(unit * (times * CHARS // len(unit))) for times in (1, 10))
        for (place, few), (_, many) in zip(small, large, strict=True):
            timed = partial(seconds, reader)
            short, long = timed(few), timed(many)
            if long > 10 * short:  # the machine may have been busy
                short, long = min(short, timed(few)), min(long, timed(many), timed(many))
            yield long / short, long, f"{unit!r} as {place}"
