"""An upstream that says exactly the bytes that a test gives it, and a client that is the official SDK."""

import json
import socket
import struct
from collections import deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import anthropic

from proxy.simulator import call, forms, text, user
from tests.support import KEY, MODEL, PATIENCE

HELLO = {"model": MODEL, "max_tokens": 100, "messages": [user("Hello.")]}
AUTH = {"x-api-key": KEY}
NOW = {"x-compact": "now"}
OFF = {"x-compact": "off"}


def rows(agent, route):
    return agent.proxy.read(f"/sessions/{agent.session}/{route}")["data"]


def tool_names(request):
    return [tool["name"] for tool in request.body.get("tools", [])]


def recall(**arguments):
    return call("recall_history", **arguments)


def sdk(proxy):
    http = anthropic.DefaultHttpxClient(verify=False)  # it is plain HTTP, and loading certificates is slow
    return anthropic.Anthropic(base_url=proxy.url, api_key=KEY, max_retries=0, timeout=PATIENCE, http_client=http)


def sdk_turn(agent, *replies, stream):
    """Like `agent.turn`, through the SDK. Returns its message."""
    agent.sim.script(*replies)
    with sdk(agent.proxy) as client:
        if stream:
            with client.messages.stream(**agent.body()) as streamed:
                reply = streamed.get_final_message()
        else:
            reply = client.messages.create(**agent.body())
    content = [block.to_dict(exclude_none=True) for block in reply.content]
    agent.history.append({"role": "assistant", "content": content})
    return reply


def open_request(proxy, path="/v1/messages", body=HELLO, headers=()):
    """A client's bare socket, which a test can close at any moment."""
    body = json.dumps(body)
    headers = {"host": "proxy", "content-length": len(body), **AUTH, **dict(headers)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    client = socket.create_connection(("127.0.0.1", proxy.http.base_url.port), timeout=PATIENCE)
    client.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n{body}".encode())
    return client


def message(*content, **fields):
    usage = {"input_tokens": 10, "output_tokens": 5}
    stop = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL}
    return head | {"content": list(content or [text("Hi.")]), "stop_reason": stop, "usage": usage} | fields


def sse(*content, **fields):
    return list(forms.stream(message(*content, **fields)))


def event(**data):
    return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n".encode()


def error_event(kind, words):
    return event(type="error", error={"type": kind, "message": words})


def events_in(body):
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]


class Call(BaseHTTPRequestHandler):
    """One request to the raw upstream, and the ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.close_connection = True
        self.server.calls.append(self)
        try:
            (self.server.script.popleft() if self.server.script else self.server.default)(self)
        except ConnectionError:
            self.server.closed.append(self)

    do_GET = do_PUT = do_POST

    def reply(self, body=None, status=200, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body or message()).encode()
        self._head(status, {"content-type": "application/json", "content-length": len(body), **dict(headers)})
        self.wfile.write(body)

    def stream(self, *chunks, end=True, headers=()):
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **dict(headers)})
        self.more(*chunks, end=end)

    def more(self, *chunks, end=True):
        for chunk in [*chunks, *[b""] * end]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def hang(self):
        """Silence, until the proxy closes the call."""
        self.rfile.read(1)
        self.server.closed.append(self)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    def _head(self, status, headers):
        self.send_response_only(status)
        for name, value in {"connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()


@contextmanager
def raw_upstream(tls=None):
    """Its `script` holds functions of a `Call`, and `default` answers when they run out."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Call) as server:
        server.script, server.default, server.calls, server.closed = deque(), Call.reply, [], []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
