"""A client that hangs up while its summary is being made."""

from threading import Event

import pytest

from tests.relay.support import NOW, open_request
from tests.support import PATIENCE, eventually, flat, metric


@pytest.fixture
def release(sim):
    """Summaries are held until this is set."""
    released = Event()
    sim.summariser = lambda _: released.wait(PATIENCE) and "The gist."
    yield released
    released.set()


def test_a_summary_outlives_a_client_that_leaves(agent, sim, release):
    with open_request(agent.proxy, body=agent.body(), headers=NOW):
        eventually(lambda: sim.summaries)
    eventually(lambda: metric(agent.proxy, "turns_total", status="499"))
    release.set()
    agent.turn("Done.", headers=NOW)
    assert len(sim.summaries) == 1
    assert "The gist." in flat(sim.turns[-1].messages)
