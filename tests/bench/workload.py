"""A coding agent that reads Python's standard library, so that its history compresses as real ones do."""

import json
import re
import sysconfig
from itertools import count
from pathlib import Path

from msgspec.json import encode
from xxhash import xxh64_hexdigest

from proxy.simulator import assistant, call, result, text, user

MB = 1_000_000
SOURCE = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
FIELDS = {
    "model": "claude-sonnet-5-5",
    "max_tokens": 4096,
    "stream": True,
    "system": "Be exact.",
    "tools": [{"name": "read", "description": "Read a file.", "input_schema": {"type": "object"}}],
}

_conversations = count()


def call_id(turn):
    """It looks random, as the API's do."""
    return f"toolu_01{xxh64_hexdigest(turn.encode())}"


def reply(turn):
    """Depends on the turn's name alone, so that every route gets the same one and the client can check it."""
    path = f"src/module_{turn.rpartition('_')[2]}.py"
    return [text(f"Next I will read {path}."), call("read", path=path, id=call_id(turn))]


class Conversation:
    """No two share a message. Messages are kept encoded, so that making a body takes no time to speak of."""

    def __init__(self, megabytes=0, result_bytes=3_000, start=0):
        self._number, self._rounds, self._read, self.result_bytes = next(_conversations), 0, start, result_bytes
        self._newest = user(f"Review the code of project {self._number}.")
        self._earlier = bytearray(encode(FIELDS)[:-1] + b',"messages":[')
        while len(self._earlier) < megabytes * MB:
            self.advance()

    @property
    def turn(self):
        return f"{self._number}_{self._rounds}"

    def body(self):
        """With the cache marker on the newest block, where agents keep it."""
        marked = user(self._newest["content"][0] | {"cache_control": {"type": "ephemeral"}})
        return b"".join((self._earlier, encode(marked), b"]}"))

    def stamp(self, minute):
        """Writes the time into the first message."""
        self._earlier = bytearray(
            re.sub(rb"(project \d+\.)[^\"]*", rb"\1 It is 10:%02d." % minute, self._earlier, count=1)
        )

    def advance(self):
        """Echo upstream's reply to this turn, and answer its call."""
        content = reply(self.turn)
        start = self._read % (len(SOURCE) - self.result_bytes)
        output = SOURCE[start : start + self.result_bytes].decode(errors="replace")
        self._earlier += b"%b,%b," % (encode(self._newest), encode(assistant(*content)))
        self._newest = user(result(content[-1], output))
        self._rounds += 1
        self._read += self.result_bytes


def events(turn, input_tokens=0, words=0):
    """The reply as a stream. `words` adds that many numbered pieces of text, to make it last."""
    said, called = reply(turn)
    usage = {"input_tokens": input_tokens, "output_tokens": 40}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": FIELDS["model"], "content": []}
    pieces = [said["text"], *(f" {turn}.{number}" for number in range(words))]
    arguments = {"type": "input_json_delta", "partial_json": json.dumps(called["input"])}
    return [
        {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": text("")},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": p}} for p in pieces),
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": called | {"input": {}}},
        {"type": "content_block_delta", "index": 1, "delta": arguments},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 40}},
        {"type": "message_stop"},
    ]


def is_intact(stream, turn, words=0):
    """Every event but those with usage, which depends on the view, is as upstream sent it."""

    def fixed(all_events):
        return [each["type"] if each["type"] in ("message_start", "message_delta") else each for each in all_events]

    received = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]
    return fixed(received) == fixed(events(turn, words=words))
