import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from proxy.simulator import Simulator, serving
from tests.support import Clock, Proxy

OUTSIDE_SETTINGS = ("ANTHROPIC_", "COMPACT_PROXY_", "AWS_", "CLAUDE_CODE_", "CLOUD_ML_", "GOOGLE_", "VERTEX_", "OTEL_")

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


# A shell's background job ignores these, and so would the commands that the tests signal. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs the browser and the database, so there a skip means that something is broken.

    Whether the kernel allows a mount namespace is not up to it.
    """
    report = yield
    if report.skipped and os.environ.get("CI") and "mount namespace" not in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test sees the developer's keys, settings or sessions."""
    for name in list(os.environ):
        if name.startswith(OUTSIDE_SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def sim(clock):
    return Simulator(clock=clock)


@pytest.fixture
def upstream(sim, stack):
    return stack.enter_context(serving(sim))


@pytest.fixture
def start(upstream, sim, clock, stack, tmp_path):
    """Starts a proxy in front of the simulator. Its budget is small, so that a few rounds fill it."""

    def start(**given):
        defaults = {"upstream": upstream, "data_dir": tmp_path / "data"}
        defaults |= {} if "preset" in given else {"budget_tokens": 8_000}
        return stack.enter_context(Proxy(sim, clock, defaults | given))

    return start


@pytest.fixture
def proxy(start):
    return start()
