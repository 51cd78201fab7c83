"""Several users of one key, under the default policy: no request upstream holds a word that its client's lacks.

Each word that matters is a marker, and the model and the summary repeat those that they are shown. Set SEEDS for more.
"""

import copy
import json
import os
import random
import re
from itertools import count

import pytest

from proxy.simulator import call, text, thinking
from tests.app.support import App, Background, metric, sdk_turn
from tests.support import filler, flat, prose

TURNS = 90
MEDDLING = ["fork", "rewind", "slide", "mask", "mask", "delete", "system"]
MARKER = re.compile(r"mk\d{5}x|密[一-鿿]{2}码")


def markers(value):
    return sorted(set(MARKER.findall(flat(value))))


class Application:
    def __init__(self, seed, proxy):
        self.random, self.serial, self.proxy = random.Random(seed), count(), proxy
        self.counted_ids, self.thinks = seed % 3 == 0, seed % 2 == 0
        self.agents = [self.agent(f"user-{number}" if seed % 4 else None) for number in range(3)]
        self.headers = {"x-compact-session": "support"} if seed % 5 == 1 else {}

    def agent(self, name):
        mode = {"type": "adaptive"} if self.thinks else None
        return self.proxy.agent("Hi", metadata=name and {"user_id": name}, thinking=mode)

    def chance(self, share):
        return self.random.random() < share

    def marker(self):
        number = next(self.serial)
        return f"mk{number:05}x" if number % 4 else f"密{chr(0x4E00 + 2 * number)}{chr(0x4E01 + 2 * number)}码"

    def model(self, received):
        if len(received.messages) == 1:
            return "Hello! How can I help you today?"
        seen, id = markers(received.body), f"call_{len(received.raw)}" if self.counted_ids else None
        word = self.random.choice(seen) if seen else "nothing"
        content = [thinking()] if self.thinks else []
        said = self.random.choice(["OK.", f"About {word}.", f"{prose(len(received.raw), 400)} {self.marker()}"])
        if "recall_history" in flat(received.messages[-2]):
            said = f"That gives {self.marker()}."
        recall = call("recall_history", self.random.choice([{"query": word}, {"ref": "m2-m9"}]))
        can_recall = "recall_history" in flat(received.body["tools"])
        if can_recall and self.chance(0.25):
            return [*content, recall]
        if self.chance(0.3):
            return [*content, text(said)]
        beside = [recall] if can_recall and self.chance(0.15) else []
        return [*content, text(said), call("bash", id=id, command=f"deploy {word}"), *beside]

    def answer(self, agent):
        if agent.history[-1]["content"][-1]["type"] == "tool_use":
            size = self.random.choice([50, 50, 2_000, 2_000, 40_000, 40_000, 90_000, 220_000])
            agent.answer(f"{self.marker()}\n{filler('output', size)}\n{self.marker()}")
        else:
            agent.say(f"Mind {self.marker()}.")

    def meddle(self, agent, what):
        """One of the things that a client does to a history, besides adding to it."""
        history = agent.history
        known = markers(agent.body())
        if what == "mask the reply":
            known = sorted(set(markers(history[-2])) - set(markers(history[:-2])))
        replies = [at for at, message in enumerate(history) if message["role"] == "assistant"]
        if len(replies) < 3:
            return
        at = self.random.choice(replies[1:-1])
        if what == "fork":
            self.agents.append(fork := copy.copy(agent))
            fork.history, fork.fields = copy.deepcopy(history[: at + 1]), dict(agent.fields)
            self.answer(fork)
        elif what == "rewind":
            del history[at + 1 :]
            self.answer(agent)
        elif what == "slide":
            del history[1 : replies[1]]
        elif what == "delete":
            del history[at : at + 2]
        elif what == "system":
            agent.fields["system"] = f"The account is {self.marker()}."
        elif known:
            for word in self.random.sample(known, len(known) // 4 + 1):
                agent.history = json.loads(flat(agent.history).replace(word, "[masked]"))
        if what not in ("fork", "rewind"):  # the API would refuse thinking that is bound to the old text
            for message in agent.history:
                message["content"] = [block for block in message["content"] if block["type"] != "thinking"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 6))))
async def test_no_request_upstream_holds_a_marker_that_its_client_s_lacks(seed, sim, clock, tmp_path):
    async with App(sim, clock, {"data_dir": tmp_path}) as proxy:
        application = Application(seed, proxy)
        sim.model, sim.summariser = application.model, lambda asked: "\n".join(["Summary:", *markers(asked.body)])
        for number in range(TURNS):
            agent = application.agents[number] if number < 3 else application.random.choice(application.agents[-4:])
            if application.chance(0.25):
                application.meddle(agent, application.random.choice(MEDDLING))
            held, before, background = markers(agent.body()), len(sim.requests), Background()
            asks = {"x-compact": "now"} if seed % 3 and application.chance(0.12) else {}
            await sdk_turn(agent, stream=True, headers=application.headers | asks)
            await background.ended()
            for request in sim.requests[before:]:
                assert not set(markers(request.body)) - set(held), f"turn {number}"
                assert request.status == 200, request.error
            application.answer(agent)
            # The moments at which the proxy holds a copy that no request has had yet.
            if sim.requests[-1].is_summary:
                application.meddle(agent, "mask")
            elif len(sim.requests) > before + 1 and application.chance(0.4):
                application.meddle(agent, "mask the reply")
            assert not await metric(proxy, "stage_errors_total")
            if application.chance(0.06):
                await proxy.restart()
            clock.advance(400 if seed % 3 and application.chance(0.15) else 1)
        assert application.headers or all(len(each["users"]) <= 1 for each in (await proxy.read("/sessions"))["data"])
        totals = await proxy.read("/stats")
        assert totals["summary_calls"] and totals["hidden_rounds"]
