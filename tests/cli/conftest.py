from types import SimpleNamespace

import httpx
import pytest

from tests.cli.support import Running
from tests.support import Agent


@pytest.fixture
def launch(stack):
    return lambda *arguments: stack.enter_context(Running(*arguments))


@pytest.fixture
def agent_at(sim, stack):
    """An agent that talks to a proxy in another process."""

    def agent_at(url, opening="Fix the build.", **fields):
        http = stack.enter_context(httpx.Client(base_url=url, verify=False, timeout=60))
        return Agent(SimpleNamespace(sim=sim, http=http), opening, **fields)

    return agent_at
