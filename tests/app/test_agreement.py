"""The live path, replay and shadow mode decide the same. For more conversations, set SEEDS."""

import json
import os
import random
from functools import cache

import pytest

from proxy.cli.replay.playing import Player
from proxy.planner.facts import RequestOptions
from proxy.planner.rehearsal import filler as stand_in
from proxy.planner.summaries import WRITTEN_SHARE
from proxy.settings import Settings
from proxy.simulator import Simulator, call, prompt, text
from proxy.store.reading import Reader
from proxy.store.records import session_key
from tests.app.support import App, Background
from tests.planner.support import StillClock
from tests.support import filler

TURNS = 40
SUMMARY_TOKENS = 200
WRITTEN_TOKENS = int(WRITTEN_SHARE * SUMMARY_TOKENS)  # what shadow mode supposes, so all three get the same summary

# Each row has its settings, and by how much a conversation's messages are enlarged to reach its cuts.
POLICIES = {
    "no budget": ({}, 14),
    "budget": ({"budget_tokens": 6_000}, 1),
    "window": ({"budget_tokens": 80_000, "window_tokens": 8_000}, 1),
    "classic": ({"preset": "classic", "budget_chars": 20_000, "snip_over_messages": 30}, 1),
}


@pytest.fixture(autouse=True)
def another_tokeniser(monkeypatch):
    """Upstream's count must not be our estimate. The simulator's memo of counts is shared with other tests."""
    monkeypatch.setattr("proxy.simulator.content.BYTES_PER_TOKEN", 2)
    for name in ("_read_message", "_read_tools", "_read_system"):
        monkeypatch.setattr(prompt, name, cache(getattr(prompt, name).__wrapped__))


def conversation(seed, size):
    """For each turn: the pause before it, the model's reply, and the client's answer. A signature fits only one
    view, so the model does not think."""
    choose = random.Random(seed).choice
    for number in range(TURNS):
        pause = choose([2] * 8 + [200, 400, 4_000])
        reply = [text(filler(f"note {number}", size * choose([40, 600, 1_500])))]
        tool = choose(["read", "bash", "bash", "edit", None])
        reply += [call(tool, id=f"toolu_{number}", path=f"file_{number}.py")] if tool else []
        yield pause, reply, filler(f"answer {number}", size * choose([40, 300, 2_500] if tool else [40, 900]))


def decided(turn, stages):
    return turn.decision.size, (turn.decision.reason, stages, turn.summary_calls)


async def through_the_app(turns, settings):
    """The requests with their times, and what was decided of each, as it is read back from the store."""
    clock, requests = StillClock(), []
    sim = Simulator(clock=clock, summariser=lambda _: stand_in(WRITTEN_TOKENS))
    async with App(sim, clock, settings | {"tenant_by": "single"}) as proxy:
        agent, background = proxy.agent(thinking=None), Background()
        for pause, reply, answer in turns:
            clock.advance(pause)
            requests.append((clock(), json.dumps(agent.body()).encode(), reply))
            await agent.turn(reply)
            await background.ended()
            (agent.answer if reply[-1]["type"] == "tool_use" else agent.say)(answer)
        path = f"/sessions/{agent.session}/compactions"
        compactions = (await proxy.read(path, proxy.settings.admin_token.get_secret_value()))["data"]
        decisions = Reader(proxy.app.state.services.database, None).turns(session_key("default", agent.session))
    assert not sim.rejections
    return requests, [decided(turn, stages_of(turn, compactions)) for turn in decisions]


def stages_of(turn, compactions):
    """A shadow turn has no stages of its own, so they are read from its compactions."""
    return list(dict.fromkeys(stage for each in compactions if each["turn_id"] == turn.id for stage in each["stages"]))


def replayed(requests, settings):
    player = Player(Settings(**settings), WRITTEN_TOKENS)
    turns = []
    for now, body, reply in requests:
        player.proxy.pause(now)
        turns.append(player.turn(body, RequestOptions(), reply).record)
    return [decided(turn, turn.stages.split(",") if turn.stages else []) for turn in turns]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 2))))
@pytest.mark.parametrize(("settings", "size"), POLICIES.values(), ids=POLICIES)
async def test_replay_and_shadow_mode_decide_as_the_live_path_does(settings, size, seed, tmp_path):
    turns, settings = list(conversation(seed, size)), settings | {"summary_tokens": SUMMARY_TOKENS, "keep_warm": 0}
    requests, live = await through_the_app(turns, settings | {"data_dir": tmp_path / "live"})
    assert sum(bool(stages) for _, (_, stages, _) in live) >= 2
    assert any(calls for _, (_, _, calls) in live)
    assert replayed(requests, settings) == live
    _, shadow = await through_the_app(turns, settings | {"data_dir": tmp_path / "shadow", "shadow": True})
    # Upstream never counts shadow mode's view. So a close decision may go the other way, and the views part there.
    for (supposed_size, supposed), (size, decision) in zip(shadow, live, strict=True):
        assert supposed_size == pytest.approx(size, rel=0.03)
        if supposed != decision:
            break
    cuts = [sum(bool(stages) for _, (_, stages, _) in turns) for turns in (shadow, live)]
    assert cuts[0] == pytest.approx(cuts[1], abs=1)
