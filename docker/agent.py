"""An example agent that reads until its history needs compacting. It only ever appends to that history."""

import os
import sys
import sysconfig
from pathlib import Path

import anthropic

PAGES = 30
PAGE_CHARS = 12_000
MOST_TURNS = 2 * PAGES
SOURCE = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
TASK = f"Read pages 1 to {PAGES} of Python's standard library, one at a time. Then say what the first page defines."
TOOL = {
    "name": "read_page",
    "description": "Read one page of the source, counting from 1.",
    "input_schema": {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]},
}


def read_page(page):
    return SOURCE[(page - 1) * PAGE_CHARS : page * PAGE_CHARS].decode(errors="replace") or "There is no such page."


def main():
    for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"):
        if not os.environ.get(name):
            sys.exit(f"agent: set {name}")
    client = anthropic.Anthropic()
    history = [{"role": "user", "content": TASK}]
    for turn in range(1, MOST_TURNS + 1):
        response = client.messages.with_raw_response.create(
            model=os.environ.get("ANTHROPIC_MODEL") or "claude-sonnet-5-5",
            max_tokens=4096,
            tools=[TOOL],
            messages=history,
            cache_control={"type": "ephemeral"},
        )
        reply = response.parse()
        usage = reply.usage
        seen = usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        stages = response.headers.get("x-compact-stages", "")
        print(f"turn {turn:2}: {len(history):3} messages sent, {seen:7,} tokens seen by the model  {stages}".rstrip())

        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            print("".join(block.text for block in reply.content if block.type == "text"))
            print(f"The session is {response.headers.get('x-compact-session')}; read it on the proxy's page, at /ui.")
            return
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": read_page(call.input["page"])} for call in calls
        ]
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    sys.exit(f"agent: no answer after {MOST_TURNS} turns")


if __name__ == "__main__":
    try:
        main()
    except anthropic.APIError as error:
        sys.exit(f"agent: {error}")
