"""The tests' vocabulary: a proxy on a real socket, and an agent that talks through it."""

import copy
import json
import random
import sqlite3
import time
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import httpx
import zstandard
from prometheus_client.parser import text_string_to_metric_families

from proxy.messages.request import Request
from proxy.settings import Settings
from proxy.simulator import call, result, serving, thinking, user
from proxy.web.app import create_app

KEY = "test-key"
ADMIN = "test-admin"
MODEL = "claude-sonnet-5-5"
PATIENCE = 90  # seconds; only a test that is failing waits this long
TOOLS = [{"name": name, "description": name, "input_schema": {"type": "object"}} for name in ("read", "edit", "bash")]


class Clock:
    """Real time, which a test can push forward."""

    ahead = 0.0

    def __call__(self):
        return time.time() + self.ahead

    def advance(self, seconds):
        self.ahead += seconds


class Proxy:
    def __init__(self, sim, clock, settings):
        self.sim, self.clock = sim, clock
        self.settings = Settings(**{"admin_token": ADMIN} | settings)
        self.url = "http://127.0.0.1:0"

    def __enter__(self):
        self._stack = ExitStack()
        self.app = create_app(self.settings, self.clock)
        self.url = self._stack.enter_context(serving(self.app, port=urlsplit(self.url).port))
        self.http = self._stack.enter_context(httpx.Client(base_url=self.url, verify=False, timeout=30))
        return self

    def __exit__(self, *_):
        self._stack.close()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def get(self, path, key=KEY, **query):
        return self.http.get(path, params=query, headers={"x-api-key": key})

    def read(self, path, key=KEY, **query):
        return self.get(path, key, **query).raise_for_status().json()

    def agent(self, opening="Fix the build.", **fields):
        return Agent(self, opening, **fields)


class Agent:
    """Keeps a history and resends all of it, with a cache marker on the newest block, as real agents do."""

    def __init__(self, proxy, opening, *, key=KEY, marks=True, **fields):
        self.proxy, self.sim, self.key, self.marks = proxy, proxy.sim, key, marks
        self.fields = {"model": MODEL, "max_tokens": 1000, "system": "Be exact.", "tools": TOOLS}
        self.fields |= {"thinking": {"type": "adaptive"}} | fields
        self.history = [user(opening)]
        self.responses = []

    @property
    def session(self):
        return self.responses[-1].headers["x-compact-session"]

    @property
    def stages(self):
        """Of the last turn."""
        return self.responses[-1].headers.get("x-compact-stages", "")

    def messages(self):
        return copy.deepcopy(self.history)

    def body(self):
        messages = self.messages()
        if self.marks and isinstance(messages[-1]["content"], list) and messages[-1]["content"]:
            messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        return {name: value for name, value in self.fields.items() if value is not None} | {"messages": messages}

    def send(self, headers=(), path="/v1/messages"):
        """One request, with the history left as it is."""
        headers = {"x-api-key": self.key, "anthropic-version": "2023-06-01", **dict(headers)}
        self.responses.append(self.proxy.http.post(path, json=self.body(), headers=headers))
        return self.responses[-1]

    def turn(self, *replies, headers=()):
        """Upstream gives these replies, and what reaches the client joins the history."""
        self.sim.script(*replies)
        return self.hear(self.send(headers))

    def hear(self, response):
        assert response.status_code == 200, response.text
        self.history.append({"role": "assistant", "content": response.json()["content"]})
        return self.history[-1]["content"]

    def say(self, text):
        self.history.append(user(text))

    def answer(self, *outputs):
        """Results for the calls of the last reply."""
        calls = [block for block in self.history[-1]["content"] if block["type"] == "tool_use"]
        self.history.append(user(*(result(each, output) for each, output in zip(calls, outputs, strict=True))))

    def work(self, rounds, chars=1500, headers=()):
        """Rounds of thinking, a read and its result."""
        for _ in range(rounds):
            path = f"src/file_{len(self.history)}.py"
            self.turn([thinking(), call("read", path=path)], headers=headers)
            self.answer(filler(path, chars))

    def work_directly(self, rounds, chars=1500):
        """The same rounds before the agent meets the proxy. They take a tenth of the time."""
        for _ in range(rounds):
            path, accepted = f"src/file_{len(self.history)}.py", self.sim.api.accept(json.dumps(self.body()).encode())
            reply = self.sim.api.answer(accepted, [thinking(), call("read", path=path)]).message
            self.history.append({"role": "assistant", "content": reply["content"]})
            self.answer(filler(path, chars))

    def work_until_compacted(self, chars=1500):
        for _ in range(200):
            self.work(1, chars)
            if self.stages:
                return
        raise AssertionError("200 rounds were never compacted")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)
    return value


def metric(proxy, name, **labels):
    return metric_in(proxy.get("/metrics").text, name, **labels)


def metric_in(page, name, **labels):
    samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
    return sum(s.value for s in samples if s.name == f"compact_proxy_{name}" and labels.items() <= s.labels.items())


def stored(proxy):
    """Every value in the store, unpacked, by table."""

    def unpacked(value):
        packed = isinstance(value, bytes) and value.startswith(zstandard.FRAME_HEADER)
        return zstandard.decompress(value) if packed else value

    [path] = [path for path in proxy.settings.data_dir.iterdir() if path.read_bytes().startswith(b"SQLite format")]
    with closing(sqlite3.connect(path)) as database:
        tables = [name for (name,) in database.execute("select name from sqlite_master where type = 'table'")]
        return {
            name: [unpacked(v) for row in database.execute(f"select * from {name}") for v in row] for name in tables
        }


def history_of(*messages, tenant="tenant"):
    return Request(tenant, json.dumps({"model": "m", "messages": messages}).encode()).history


def filler(label, chars):
    return "".join(f"line {number} of {label}, which says little\n" for number in range(chars // 30 + 1))[:chars]


def prose(label, chars):
    """As varied as a model's own words, and the same for the same label."""
    choose = random.Random(label).choices
    return " ".join("".join(choose("bdfgklmnprstaeiou", k=7)) for _ in range(chars // 8))


def flat(value):
    """For asking whether some text is anywhere in a request."""
    return json.dumps(value, ensure_ascii=False)
