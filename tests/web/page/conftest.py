"""The page, in real Chromium. The tests share a browser and a proxy. Each has its own key, and so its own tenant."""

import functools
import os
import secrets
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from proxy.simulator import Simulator, serving
from tests.support import ADMIN, KEY, Clock, Proxy
from tests.web.page.support import DESKTOP, READER

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]


class SharedProxy(Proxy):
    key = KEY

    def agent(self, opening="Fix the build.", **fields):
        return super().agent(opening, **{"key": self.key} | fields)

    def read(self, path, key=None, **query):
        return super().read(path, key or self.key, **query)


@pytest.fixture(scope="package")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("the page's tests need `chromium` on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        root = hasattr(os, "geteuid") and os.geteuid() == 0  # as root, Chromium starts only without its sandbox
        yield playwright.chromium.launch(executable_path=path, args=QUIET, chromium_sandbox=not root)


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """It starts within the first test that wants it, once the environment has been cleaned."""

    @functools.cache
    def started():
        clock = Clock()
        sim = Simulator(clock=clock)
        settings = {"upstream": stack.enter_context(serving(sim)), "data_dir": tmp_path_factory.mktemp("page")}
        return stack.enter_context(SharedProxy(sim, clock, settings | {"budget_tokens": 8_000, "read_token": READER}))

    with ExitStack() as stack:
        yield started


@pytest.fixture
def proxy(shared):
    proxy = shared()
    proxy.key, proxy.sim.rule = f"{KEY}-{secrets.token_hex(4)}", None
    return proxy


@pytest.fixture
def page(browser):
    """Every test also fails on a script error, a breach of the policy, or a credential in a URL."""
    page, faults = browser.new_page(viewport=DESKTOP), []
    page.urls = []
    page.on("request", lambda request: page.urls.append(request.url))
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
    yield page
    page.close()
    assert faults == []
    assert [url for url in page.urls if ADMIN in url or KEY in url or READER in url] == []
    assert [url for url in page.urls if not url.startswith(("http://127.0.0.1:", "data:image/png", "blob:"))] == []
