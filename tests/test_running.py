"""`proxy.running`: the proxy inside a program's own process."""

import logging
import signal
import threading

import anthropic
import httpx
import pytest

import proxy
from proxy.settings import BadSettings
from tests.relay.support import AUTH, HELLO, raw_upstream, sse
from tests.support import KEY, PATIENCE, eventually


def test_it_stands_where_the_program_s_base_url_was_and_stops_cleanly(upstream, sim, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", upstream)
    sim.script("Hi.")
    threads = set(threading.enumerate())
    with proxy.running() as base_url, anthropic.Anthropic(base_url=base_url, api_key=KEY) as client:
        assert client.messages.create(**HELLO).content[0].text == "Hi."
    with pytest.raises(httpx.ConnectError):
        httpx.get(base_url)
    eventually(lambda: set(threading.enumerate()) <= threads)
    with proxy.running() as base_url:
        assert len(httpx.get(f"{base_url}/sessions", headers=AUTH).json()["data"]) == 1


async def test_an_async_program_gets_a_stream_as_it_comes():
    seen = threading.Event()

    def holds_back_the_end(call):
        call.stream(*sse()[:-3], end=False)
        call.more(*sse()[-3:]) if seen.wait(PATIENCE) else call.reset()

    with raw_upstream() as raw, proxy.running(upstream=raw.url) as base_url:
        raw.default = holds_back_the_end
        async with (
            anthropic.AsyncAnthropic(base_url=base_url, api_key=KEY, max_retries=0) as client,
            client.messages.stream(**HELLO) as stream,
        ):
            async for _ in stream.text_stream:
                seen.set()
            assert (await stream.get_final_message()).stop_reason == "end_turn"


def test_the_program_s_logging_and_signals_are_left_alone(upstream, capfd):
    def state():
        loggers = [logging.getLogger(name) for name in ("", "proxy", "uvicorn", "uvicorn.error", "uvicorn.access")]
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return [(each.level, each.propagate, list(each.handlers)) for each in loggers], handlers

    before = state()
    with proxy.running(upstream=upstream) as base_url:
        httpx.post(f"{base_url}/v1/messages", json=HELLO, headers=AUTH).raise_for_status()
        assert state() == before
    assert (state(), capfd.readouterr()) == (before, ("", ""))


@pytest.mark.parametrize(("settings", "why"), [({"budget": 5}, "budget_tokens"), ({"keep_warm": -1}, "keep_warm")])
def test_a_bad_setting_is_named(upstream, settings, why):
    with pytest.raises(BadSettings, match=why), proxy.running(upstream=upstream, **settings):
        pass
