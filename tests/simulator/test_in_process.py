"""The simulator with no socket and no lifespan."""

import asyncio
import json
import threading

import httpx
import pytest

from proxy.simulator import Limits, Refusal, Reply, Simulator, user
from tests.simulator.support import MARKER, png

ASK = {"model": "simulated", "max_tokens": 100, "messages": [user("x" * 5997)], "cache_control": MARKER}
FIELDS = {"container": {"id": "container_1"}, "safeguard_results": [{"type": "dangerous_tool_use"}]}
USAGE = {"iterations": [{"type": "message", "input_tokens": 7}]}


@pytest.fixture
def sim():
    return Simulator()


async def post(sim, purpose="", **fields):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(sim), base_url="http://127.0.0.1") as client:
        return await client.post("/v1/messages", json=ASK | fields, headers={"x-compact-purpose": purpose})


async def test_a_model_that_blocks_holds_up_only_its_own_request(sim):
    both = threading.Barrier(2, timeout=10)
    sim.model = lambda request: str(both.wait())
    replies = await asyncio.gather(post(sim), post(sim))
    assert {reply.json()["content"][0]["text"] for reply in replies} == {"0", "1"}


async def test_a_reply_carries_further_keys(sim):
    sim.script(Reply("Hi", fields=FIELDS, usage=USAGE))
    message = (await post(sim)).json()
    assert message | FIELDS == message
    assert message["usage"] == sim.bill.as_json() | USAGE


async def test_a_stream_sends_further_keys_only_at_its_end(sim):
    sim.script(Reply("Hi", fields=FIELDS, usage=USAGE))
    lines = (await post(sim, stream=True)).text.splitlines()
    start, *_, delta, _ = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    assert delta["delta"] == {"stop_reason": "end_turn", "stop_sequence": None} | FIELDS
    assert delta["usage"]["iterations"] == USAGE["iterations"]
    assert not {*FIELDS, *USAGE} & {*start["message"], *start["message"]["usage"]}


@pytest.mark.parametrize(("purpose", "turns", "pings"), [("keep-warm", 1, 1), ("", 2, 0)])
async def test_no_output_tokens_only_warm_the_cache(sim, purpose, turns, pings):
    sim.script("Scripted")
    warming = (await post(sim, purpose, max_tokens=0)).json()
    assert (warming["content"], warming["stop_reason"], sim.bill.output) == ([], "max_tokens", 0)
    assert (await post(sim)).json()["content"][0]["text"] == "Scripted"
    assert (sim.bill.read, len(sim.turns), len(sim.pings)) == (2000, turns, pings)


async def test_a_ping_is_no_part_of_the_line_that_can_break(sim):
    await post(sim)
    await post(sim, "keep-warm", max_tokens=0, messages=[user("Another conversation")])
    await post(sim)
    assert sim.cache_breaks == 0


async def test_a_new_rule_comes_first_and_holds_for_summaries(sim):
    sim.script("Scripted")
    sim.rule = lambda request: Refusal(403, "Policy 7.", kind="policy") if "system" in request.body else None
    refused = [await post(sim, system="No", messages=[]), await post(sim, "summary", system="No")]
    assert [(each.status_code, each.json()["error"]["message"]) for each in refused] == [(403, "Policy 7.")] * 2
    assert (sim.rejections, sim.bill.cost()) == ({"policy": 2}, 0)
    assert (await post(sim)).json()["content"][0]["text"] == "Scripted"


async def test_the_api_s_settings_can_be_changed():
    sim = Simulator()
    sim.api.limits, sim.api.caches, sim.api.counts_thinking = Limits(media=0), False, True
    assert (await post(sim, messages=[user(png())])).status_code == 400
    sim.api.limits = Limits(media=1)
    assert (await post(sim, messages=[user(png())])).json()["stop_reason"] == "max_tokens"
    assert (sim.rejections, sim.bill.uncached) == ({"media": 1}, 1601)
