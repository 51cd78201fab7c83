import pytest

from tests.planner.support import Relay, Upstream


@pytest.fixture
def api():
    return Upstream()


@pytest.fixture
def begin(api):
    """Makes a relay in front of `api`. Its budget is small, so that a few rounds fill it; None states no budget."""

    def begin(**given):
        settings = ({} if "preset" in given else {"budget_tokens": 8_000}) | given
        return Relay(api, **{name: value for name, value in settings.items() if value is not None})

    return begin


@pytest.fixture
def relay(begin):
    return begin()


@pytest.fixture
def agent(relay):
    """An agent that has done some work, and is still well under the budget."""
    agent = relay.agent()
    agent.work(6)
    return agent


@pytest.fixture
def compacted(relay):
    """An agent just past its first compaction, so that its model has the proxy's tools."""
    agent = relay.agent()
    agent.work_until_compacted()
    return agent
