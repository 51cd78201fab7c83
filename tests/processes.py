"""Real `compact-proxy serve` processes, for tests that signal them, limit them or run several."""

import re
import subprocess
import sys
from urllib.parse import urlsplit

import httpx

from tests.support import ADMIN, PATIENCE, Proxy, eventually


class Process(Proxy):
    """Used like a `Proxy`. Entering only launches it, so that several can start at once: then call `ready`."""

    def __init__(self, sim, log, settings):
        self.sim, self.log, self.settings = sim, log, {"admin_token": ADMIN} | settings
        self.url = "http://127.0.0.1:0"

    def __enter__(self):
        flags = {"port": urlsplit(self.url).port} | self.settings
        command = [sys.executable, "-m", "proxy", "serve"]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value is not None]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.http = httpx.Client(verify=False, timeout=PATIENCE)
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    @property
    def output(self):
        return self.log.read_text()

    def ready(self):
        def address():
            assert self.process.poll() is None, self.output
            return re.search(r"ANTHROPIC_BASE_URL=(\S+)\n", self.output)

        self.url = self.http.base_url = eventually(address)[1]
        self.http.get("/healthz").raise_for_status()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        super().restart()
        self.ready()
