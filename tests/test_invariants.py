"""What must always hold, checked on every turn of generated conversations. For more of them, set SEEDS."""

import copy
import json
import os
import random
from itertools import count

import pytest

from proxy.simulator import Reply, call, result, text, thinking, user
from tests.compaction.histories import IMAGE
from tests.support import KEY, MODEL, TOOLS, filler, metric, stored

OURS = ("recall_history", "compact")
TURNS = 45


def bare(value):
    """Without cache markers, and with string content as one text block."""
    if isinstance(value, list):
        return [bare(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "role" in value and isinstance(value["content"], str):
        value = value | {"content": [text(value["content"])]}
    return {key: bare(item) for key, item in value.items() if key != "cache_control"}


def blocks(messages):
    return [block for message in bare(messages) for block in message["content"]]


def echo(content):
    """Clients drop blank text, which the API makes and does not take."""
    return [block for block in content if block["type"] != "text" or block["text"].strip()]


def lifetimes(messages):
    lists = [message["content"] for message in messages if isinstance(message["content"], list)]
    return [block["cache_control"].get("ttl", "5m") for each in lists for block in each if "cache_control" in block]


class Line:
    """One line of a conversation. A fork is a copy of one."""

    def __init__(self, opening):
        self.history = [user(opening)]
        self.view = None  # what upstream last saw, with its reply
        self.untouched = True
        self.pending_search = None
        self.running = []


class Conversation:
    def __init__(self, seed, proxy, size):
        self.size = size
        self.random, self.proxy, self.sim = random.Random(seed), proxy, proxy.sim
        self.manual = seed % 5 == 4
        self.sim.api.binds_thinking = not self.manual  # the models that bind thinking take only adaptive
        self.calls, self.serial = {}, count()

    def chance(self, share):
        return self.random.random() < share

    def output(self):
        words = filler(
            f"{next(self.serial)} output", self.size * self.random.choice([20, 300, 1500, 1500, 5000, 14_000])
        )
        reference = {"type": "tool_reference", "tool_name": "edit", "x": next(self.serial)}
        odd = {"type": "odd", "x": next(self.serial) + 0.5}
        return self.random.choice([words] * 6 + [[text(words), IMAGE], [reference], [odd]])

    def own_call(self, line):
        wanted = {"ref": f"m{self.random.randrange(len(line.history) + 2)}"}
        return self.random.choice([call(OURS[0], wanted), call(OURS[0], query="output"), call(OURS[1], focus="tests")])

    def model(self, line):
        """A reply's rounds: some that only call the proxy's tools, then one for the client."""
        hidden = self.random.choice([0] * 6 + [1, 2])

        def reply(received):
            nonlocal hidden
            offered = any(tool["name"] in OURS for tool in received.body["tools"])
            content = [thinking(filler("thought", self.random.choice([10, 900])))] * (self.manual or self.chance(0.7))
            if line.pending_search:
                content.append({"type": "web_search_tool_result", "tool_use_id": line.pending_search, "content": []})
                line.pending_search = None
            content.append(text(filler("note", self.random.choice([10, 10, 2_000]))))
            content += [text("\n")] * self.chance(0.1)
            if offered and hidden:
                hidden -= 1
                return [*content, self.own_call(line)]
            if self.chance(0.25):
                return Reply([*content, {"type": "odd", "x": [1]}] if self.chance(0.2) else content, "end_turn")
            if self.chance(0.1):
                line.pending_search = f"srvtoolu_{self.random.getrandbits(64)}"
                content.append(
                    {"type": "server_tool_use", "id": line.pending_search, "name": "web_search", "input": {}}
                )
            for _ in range(self.random.choice([1, 1, 1, 3])):
                written = {"new": filler("edit", self.random.choice([40, 4_000]))} if self.chance(0.3) else {}
                content.append(call("edit" if written else "read", written, path=f"f{self.random.randrange(6)}.py"))
            return content + [self.own_call(line)] * (offered and self.chance(0.15))

        return reply

    def respond(self, line):
        """The client's side of a round. Serials keep forks apart, since one that repeats a history is a retry."""
        calls = [block for block in line.history[-1]["content"] if block["type"] == "tool_use"]
        self.random.shuffle(calls)
        content = [result(each, self.output()) for each in calls]
        if line.running and self.chance(0.2):
            content.append(result(line.running.pop(), f"{next(self.serial)} finished"))
        if calls and self.chance(0.06):
            content[0]["status"] = "running"
            line.running.append(calls[0])
        if not line.pending_search and (not content or self.chance(0.1)):
            content.append(text(filler(f"{next(self.serial)} request", self.random.choice([30, 30, 3_000]))))
        line.history.append(user(*content))
        if not line.pending_search and self.chance(0.05):
            line.history.append({"role": "user", "content": "And one more thing."})
        if self.chance(0.15):
            extra = self.random.choice([{}, {"clear_at": "next_user_message"}, {"output_config": {"effort": "low"}}])
            line.history.append({"role": "system", "content": f"Notice {len(line.history)}.", **extra})

    def body(self, line):
        messages = copy.deepcopy(line.history)
        messages[-1] = bare(messages[-1])
        messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        if len(messages) > 8:
            messages[6] = bare(messages[6])
            messages[6]["content"][-1]["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
        mode = {"type": "enabled", "budget_tokens": 1024} if self.manual else {"type": "adaptive"}
        tools = [*TOOLS, {"type": "wait_20261101", "name": "wait"}]
        return {"model": MODEL, "max_tokens": 2000, "thinking": mode, "tools": tools, "new": [1], "messages": messages}

    def turn(self, line):
        body, before = self.body(line), len(self.sim.turns)
        sent = json.dumps(body, indent=1).encode()
        self.sim.model = self.model(line)
        headers = {"x-api-key": KEY} | ({"x-compact": self.random.choice(["now", "off"])} if self.chance(0.05) else {})
        response = self.proxy.http.post("/v1/messages", content=sent, headers=headers)
        rounds = [each for each in self.sim.turns[before:] if each.status == 200]
        stages = response.headers.get("x-compact-stages")
        if response.status_code == 400 and headers.get("x-compact") == "off" and "too long" in response.text:
            return self.turn(line)

        # 2 and 4: the simulator refuses an invalid view, and stale thinking.
        assert set(self.sim.rejections) <= {"too_long"}, [each.error for each in self.sim.requests if each.error]
        assert response.status_code == 200, response.text
        reply, first = response.json(), rounds[0]

        # 3 and 4: with no compaction, the view is the last one and its reply, thinking and all, and more.
        if line.view and not stages and not line.untouched:
            assert blocks(first.messages)[: len(line.view[1])] == line.view[1]
            assert first.body["tools"][: len(line.view[0])] == line.view[0]

        # 1: what needs no change is not changed.
        line.untouched &= not stages and first.body["tools"] == body["tools"]
        assert first.raw == sent or not line.untouched
        assert first.body["new"] == [1]

        # 5: markers survive, in order. Two may fall on one block, where the longer lifetime covers both.
        assert lifetimes(first.messages) in (lifetimes(body["messages"]), ["1h"])

        # 6: no tool input is shortened.
        self.calls |= {b["id"]: b for each in rounds for b in each.reply["content"] if b["type"] == "tool_use"}
        assert all(self.calls[b["id"]] == b for b in blocks(rounds[-1].messages) if b["type"] == "tool_use")

        # 8: the client gets upstream's blocks less our calls, the view's usage, and the output of all rounds.
        made = [block for each in rounds for block in each.reply["content"]]
        assert reply["content"] == [block for block in made if block.get("name") not in OURS]
        output = sum(each.reply["usage"]["output_tokens"] for each in rounds)
        assert reply["usage"] == rounds[-1].reply["usage"] | {"output_tokens": output}

        line.view = rounds[-1].body["tools"], echo(blocks([*rounds[-1].messages, rounds[-1].reply]))
        self.archived = [*line.history, {"role": "assistant", "content": reply["content"]}]
        line.history.append({"role": "assistant", "content": echo(copy.deepcopy(reply["content"]))})
        self.session = response.headers["x-compact-session"]
        return None

    def is_archived(self):
        last = self.proxy.read(f"/sessions/{self.session}/turns")["data"][-1]["id"]
        return bare(self.proxy.read(f"/sessions/{self.session}/transcript", branch=last)["messages"]) == bare(
            self.archived
        )


SMALL = {"tail_messages": 20, "spill_batch_chars": 20_000, "spill_result_chars": 10_000}
# Each row has its settings, upstream's window, and by how much tools' outputs are enlarged to reach its cuts.
POLICIES = {
    "default": ({"preset": "balanced"}, 1_000_000, 5),
    "default in a small window": ({"preset": "balanced"}, 22_000, 1),
    "budget": (SMALL | {"budget_tokens": 9_000}, 1_000_000, 1),
    "budget over the window": (SMALL | {"budget_tokens": 40_000}, 22_000, 1),
    "classic": (SMALL | {"preset": "classic", "snip_over_messages": 24}, 1_000_000, 1),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 4))))
@pytest.mark.parametrize("policy", POLICIES)
def test_invariants(policy, seed, start, sim, clock):
    settings, sim.api.window, size = POLICIES[policy]
    proxy, seed = start(**settings), seed + 7 * list(POLICIES).index(policy)
    conversation, line, forks = Conversation(seed, proxy, size), Line(f"Task {seed}."), []

    for _ in range(TURNS):
        conversation.turn(line)
        if conversation.chance(0.1):
            assert conversation.is_archived()  # 7
        if conversation.chance(0.12):
            forks.append(copy.deepcopy(line))
        if forks and conversation.chance(0.1):
            forks.append(line)
            line = forks.pop(0)
        if conversation.chance(0.06):
            assert not metric(proxy, "stage_errors_total")
            proxy.restart()
        clock.advance(4_000 if conversation.chance(0.03) else 1)
        conversation.respond(line)

    assert proxy.read("/stats")["compactions"]["total"] > 0
    assert not metric(proxy, "stage_errors_total")
    # 9: the key is nowhere in the store, and another key reads nothing.
    assert KEY not in repr(stored(proxy))
    assert proxy.get(f"/sessions/{conversation.session}/transcript", key="other").status_code == 404
