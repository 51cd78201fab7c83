"""`proxy.running`: the proxy inside a program's own process."""

import logging
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import pytest

import proxy
from proxy.settings import BadSettings
from tests.relay.support import AUTH, HELLO, Call, raw_upstream, sse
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


def test_two_can_start_at_once_on_new_stores(upstream, tmp_path):
    def status(name):
        with proxy.running(upstream=upstream, data_dir=tmp_path / name) as base_url:
            return httpx.post(f"{base_url}/v1/messages", json=HELLO, headers=AUTH).status_code

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(status, "abc")) == [200] * 3


def test_a_reply_that_is_cut_short_by_the_stop_says_so(caplog):
    with raw_upstream() as raw, ThreadPoolExecutor() as threads:
        raw.default = Call.hang
        with proxy.running(upstream=raw.url, shutdown_timeout=0.1) as base_url:
            reply = threads.submit(httpx.post, f"{base_url}/v1/messages", json=HELLO, headers=AUTH)
            eventually(lambda: raw.calls)
        assert (reply.result().status_code, "it was stopped" in reply.result().text) == (503, True)
    assert "Traceback" not in caplog.text


FORKS = f"""
import os, sys, httpx, proxy
with proxy.running(upstream=sys.argv[1]) as base_url:
    httpx.post(base_url + "/v1/messages", json={HELLO}, headers={AUTH}).raise_for_status()
    if not os.fork():
        with proxy.running(upstream=sys.argv[1]):
            sys.exit()
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_forked_worker_is_kept_off_its_parent_s_store(upstream):
    done = subprocess.run([sys.executable, "-c", FORKS, upstream], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, "Use the parent's base URL" in done.stderr) == ("1\n", True)
