"""`SOAK=100 pytest tests/store/test_signals.py` kills the proxy that many times."""

import os
import random
import threading
from itertools import pairwise

import httpx
import pytest

from proxy.simulator import call, thinking
from tests.store.support import extends, is_whole, transcript
from tests.support import KEY, eventually, filler, flat

KILLS = int(os.environ.get("SOAK", 3))


def model(request):
    """Thinks, so that upstream notices a view that has changed, and now and then recalls."""
    can_recall = any(tool["name"] == "recall_history" for tool in request.body["tools"])
    recalls = can_recall and random.random() < 0.2
    return [thinking(), call("recall_history", ref="m1") if recalls else call("read", path=f"{request.request_id}.py")]


def test_kill_9_loses_no_acknowledged_turn_and_no_view(store, launch, sim):
    sim.model, proxy = model, launch(store).ready()
    agent, named = proxy.agent(), {"x-compact-session": "killed"}
    agent.work(15, headers=named)
    acknowledged = len(agent.responses)
    views = []  # each acknowledged turn's number and last round
    for _ in range(KILLS):
        killer = threading.Timer(random.uniform(0, 0.3), proxy.kill)
        with pytest.raises(httpx.TransportError):
            while True:
                agent.turn(headers=named)
                agent.answer(filler(len(agent.history), 1500))
                acknowledged += 1
                request_id = agent.responses[-1].headers["request-id"]
                views.append((acknowledged, next(each for each in sim.turns[::-1] if each.request_id == request_id)))
                if killer.ident is None:  # only now, or on a slow machine no turn would ever end
                    killer.start()
        killer.join()
        proxy.restart()
        assert extends(transcript(agent), agent.history[:-1])
    agent.turn(headers=named)

    assert is_whole(agent) and not sim.rejections
    assert store.url or store.sql("PRAGMA integrity_check") == [("ok",)]
    rows = proxy.read("/sessions/killed/turns")["data"]
    assert len({row["messages"] for row in rows if row["status"] == 200}) == acknowledged + 1
    compacted = {row["messages"] for row in rows if row["stages"]}
    for (_, earlier), (number, later) in pairwise(views):
        assert 2 * number - 1 in compacted or extends(later.messages, earlier.messages)


def test_sigterm_lets_a_stream_finish_and_stores_it(sqlite, launch, sim):
    def refuses_connections():
        try:
            httpx.get(f"{proxy.url}/healthz", verify=False)
        except httpx.TransportError:
            return True

    proxy = launch(sqlite).ready()
    agent, sim.pace = proxy.agent(stream=True), 0.2
    sim.script("The last words.")
    with proxy.http.stream("POST", "/v1/messages", json=agent.body(), headers={"x-api-key": KEY}) as response:
        proxy.process.terminate()
        eventually(refuses_connections)
        assert b"message_stop" in response.read()
    proxy.process.wait(60)
    assert "Traceback" not in proxy.output
    proxy.restart()
    agent.responses.append(response)
    assert "The last words." in flat(transcript(agent))
