"""Finding a history's calls, each with its result. What a call is, is in `calls`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from posixpath import basename

from proxy.compaction.carry_over.calls import Call
from proxy.compaction.carry_over.shell import written_by
from proxy.messages.blocks import CALLS, text_block
from proxy.messages.message import Message
from proxy.messages.speech import SHELL_FENCE, Speaker, Speech, action_in

PARAMETER = re.compile(
    r"<(?:parameter[= ](?:name=)?\"?(\w+)\"?|(\w+))>\n?(.*?)\n?(?:</(?:parameter|\2)>|\Z)", re.DOTALL
)


def calls_in(messages: Sequence[Message], speech: Sequence[Speech] = ()) -> list[Call]:
    """In order. Ids can recur, so a result belongs to the latest reply that has its id."""
    calls: list[Call] = []
    by_id: dict[str, list[Call]] = {}
    outputs: dict[int, list[Speech]] = defaultdict(list)
    for each in speech:
        if each.speaker == Speaker.PROGRAM:
            outputs[each.at].append(each)
    for at, message in enumerate(messages):
        if at in outputs and (spoken := _spoken(messages[at - 1], at - 1, outputs[at])):
            calls.append(spoken)
        for index, block in enumerate(message.blocks):
            if block["type"] in CALLS:
                calls.append(call := Call(block, at, index))
                by_id[block["id"]] = [*(other for other in by_id.get(block["id"], []) if other.at == at), call]
            elif asked := by_id.get(block.get("tool_use_id", "")):
                call = next((call for call in asked if not call.result), asked[-1])
                call.running = block.get("status") == "running"
                if not call.result:
                    call.result, call.result_at, call.result_index = block, at, index
    _follow_scripts(calls)
    return calls


def _follow_scripts(calls: list[Call]) -> None:
    """To run a script that the agent wrote may change the files that the script names."""
    scripts, files_in = dict[str, str](), cache(written_by)
    for call in calls:
        if call.command and (line := call.command_line):
            scripts |= dict.fromkeys(map(basename, call.command.rewrites), line) if "<<" in line else {}
            for script in dict.fromkeys(call.command.runs):
                call.command.rewrites += files_in(scripts.get(basename(script), ""), call.folder)
        else:
            scripts |= {basename(edit.path): edit.new for edit in call.edits if edit.new and edit.old is None}


def _spoken(reply: Message, at: int, output: list[Speech]) -> Call | None:
    if reply.role != "assistant" or not (action := action_in(reply)):
        return None
    index = max(index for index, block in enumerate(reply.blocks) if block["type"] == "text")
    call = Call(reply.blocks[index], at, index, text_block("\n".join(speech.text for speech in output)))
    call.result_at, call.result_index, call.name = output[-1].at, output[-1].index, action.name[:40] or "shell"
    tagged = {(a or b): value for a, b, value in PARAMETER.findall(action.body)} if action.body[:1] == "<" else {}
    call.arguments = tagged or {"command" if SHELL_FENCE.fullmatch(action.name) else "input": action.body}
    return call
