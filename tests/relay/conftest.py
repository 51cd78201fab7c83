import pytest

from tests.relay.support import raw_upstream


@pytest.fixture
def raw(stack):
    return stack.enter_context(raw_upstream())


@pytest.fixture
def bare(start, raw):
    """A proxy in front of the raw upstream."""
    return start(upstream=raw.url)


@pytest.fixture
def agent(proxy):
    """An agent that has done some work, and is still well under the budget."""
    agent = proxy.agent()
    agent.work(6)
    return agent


@pytest.fixture
def compacted(proxy):
    """An agent just past its first compaction, so that its model has the proxy's tools."""
    agent = proxy.agent()
    agent.work_until_compacted()
    return agent


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
