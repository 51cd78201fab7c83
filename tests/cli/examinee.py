"""A model for the audit's calls, and a conversation to audit. The model knows only what each request shows it."""

import json
import re

from proxy.simulator import call, thinking
from tests.support import filler, flat

FACT = re.compile(r"The code of (\w+) is (\w+)\.")
BLOCK = re.compile(r"^\[(m\d+\.\d+) (removed|kept):.*?(?=^\[m\d|\Z)", re.MULTILINE | re.DOTALL)
QUESTION = re.compile(r"^(\d+)\. What is the code of (\w+)\?", re.MULTILINE)


def fact(name):
    return f"The code of {name} is {name[::-1].upper()}7."


def work(agent, rounds=12, headers=()):
    """Rounds 1 to 12 each hold a fact. Four of those reach the summary, four the record of calls, and four neither."""
    for _ in range(rounds):
        number = len(agent.history) // 2
        name, half = f"{('summed', 'logged', 'buried')[number % 3]}{number}", filler(f"log {number}", 700)
        agent.turn([thinking(), call("bash", command=f"./deploy --step {number}")], headers=headers)
        said = fact(name) if 1 <= number <= 12 else "No news."
        agent.answer(f"{said}\n{half}{half}" if number % 3 == 1 else f"{half}\n{said}\n{half}")


def cut(agent):
    agent.turn([thinking(), "Deployed."], headers={"x-compact": "now"})
    agent.say("Go on.")


def summariser(request):
    return " ".join(["Notes.", *(fact(name) for name in known(request) if name.startswith("summed"))])


def known(request):
    return dict(FACT.findall(flat(request.body)))


def purpose(request):
    return request.headers.get("x-compact-purpose", "").removeprefix("audit-")


def examinee(request):
    return {"questions": write, "marks": mark}.get(purpose(request), answer)(request)


def questions_for(request):
    return [
        {"kind": "detail", "question": f"What is the code of {name}?", "answer": code, "ref": block[1]}
        for block in BLOCK.finditer(request.messages[0]["content"])
        if block[2] == "removed"
        for name, code in FACT.findall(block[0])
    ]


def write(request):
    return f"Here they are:\n```json\n{json.dumps({'questions': questions_for(request)})}\n```"


def asked(request):
    blocks = [block for message in request.messages for block in message["content"] if isinstance(block, dict)]
    return dict(QUESTION.findall("\n".join(block.get("text", "") for block in blocks)))


def answer(request):
    """It recalls what it lacks whenever the API would let it, whatever it is told."""
    facts, tools = known(request), [tool.get("name") for tool in request.body.get("tools", [])]
    lacking = [name for name in asked(request).values() if name not in facts]
    if lacking and "recall_history" in tools and request.body.get("tool_choice") != {"type": "none"}:
        return [thinking(), *(call("recall_history", query=f'"code of {name} is"') for name in lacking)]
    return [thinking(), json.dumps({number: facts.get(name, "unknown") for number, name in asked(request).items()})]


def to_mark(request):
    return json.loads(re.search("<test>(.*)</test>", request.messages[0]["content"], re.DOTALL)[1])


def mark(request):
    def marks(item):
        verdicts = {item["expected"]: "right", "unknown": "unknown"}
        return {letter: verdicts.get(given, "wrong") for letter, given in item["answers"].items()}

    return json.dumps({number: marks(item) for number, item in to_mark(request).items()})
