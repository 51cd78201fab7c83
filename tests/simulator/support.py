import base64
import json
import struct

import pytest

from proxy.simulator import Refusal, call, text

READ = {"name": "read", "input_schema": {"type": "object"}}
MARKER = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}
FALLBACK = {"type": "fallback", "from": {"model": "one"}, "to": {"model": "other"}}


def request(*messages, **fields):
    return json.dumps({"model": "simulated", "max_tokens": 100, "messages": messages, **fields}).encode()


def refusal(api, raw, betas=""):
    with pytest.raises(Refusal) as caught:
        api.accept(raw, betas)
    return caught.value


def searched(*urls, page="page"):
    hits = [{"type": "web_search_result", "url": url, "title": "Page", "encrypted_content": page} for url in urls]
    search = call("web_search", query="q") | {"type": "server_tool_use"}
    return [search, {"type": "web_search_tool_result", "tool_use_id": search["id"], "content": hits}]


def document(title, words="Words.", cited=True):
    source = {"type": "text", "media_type": "text/plain", "data": words}
    return {"type": "document", "source": source, "title": title, "citations": {"enabled": cited}}


def search_result(source, words="Words."):
    fields = {"source": source, "title": "Found", "content": [text(words)], "citations": {"enabled": True}}
    return {"type": "search_result", **fields}


def file(kind, data):
    return {"type": kind, "source": {"type": "base64", "data": base64.b64encode(data).decode()}}


def png(width=8, height=8):
    return file("image", b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", width, height) + bytes(9))
