import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from proxy.cli import status as module
from proxy.cli.status import describe, print_status
from tests.cli.support import HOSTILE, is_inert
from tests.store import formats
from tests.store.conftest import cluster, postgres, sqlite, store  # noqa: F401
from tests.support import PATIENCE

TURN = {"status": 200, "side": False, "depth": 3, "view_tokens": 31_400, "history_tokens": 120_000}
TURN |= {"shadow_tokens": None, "cost": 300, "direct_cost": 400, "cost_usd": 1.0, "direct_cost_usd": 2.25}
TURN |= {"fallback": None, "subscription": False}


@pytest.fixture
def status(tmp_path, monkeypatch, capsys):
    for name in "DEADLINE_SECONDS", "WAIT_SECONDS":
        monkeypatch.setattr(module, name, PATIENCE)

    def status(*arguments, session=None, typed=""):
        (path := tmp_path / "input").write_text(json.dumps({"session_id": session}) if session else typed)
        with path.open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            print_status(["--data-dir", str(tmp_path / "data"), *map(str, arguments)])
        (line,) = capsys.readouterr().out.splitlines()
        return line.removeprefix("compact-proxy: ")

    return status


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ([{}, {}], "view 31k of 120k · saved $2.50"),
        ([{"view_tokens": 120_400, "cost_usd": 2.3}], "view 120k, uncut · cost $0.05 more"),
        ([{}, {"cost_usd": None}], "view 31k of 120k · saved 25%"),
        ([{}, {"side": True, "view_tokens": 5}, {"depth": 1, "view_tokens": 5}], "view 31k of 120k · saved $3.75"),
        ([{}, {"shadow_tokens": 900}], "view would be 900 of 120k · saved $1.25 · shadow: would have saved $1.25"),
        ([{"fallback": "history"}], "view 31k of 120k · saved $1.25 · ⚠ falling back: sending the whole history"),
        ([{"fallback": "history"}, {}], "view 31k of 120k · saved $2.50"),
        ([{"status": 401}], "no turns yet"),
    ],
)
def test_what_the_line_says(changes, line):
    assert " · ".join(describe([TURN | each for each in changes])) == line


def test_it_gives_the_figures_of_the_session_asked_for_or_else_the_latest(status, start, store):  # noqa: F811
    proxy = start(**store.settings)
    agent, later = proxy.agent(marks=False), proxy.agent("Another task.")
    agent.work_directly(14)
    agent.work_until_compacted()
    agent.work(3)
    later.work(1)
    flags = ["--database-url", url] if (url := store.settings.get("database_url")) else []
    last = proxy.read(f"/sessions/{agent.session}/turns")["data"][-1]
    saved = proxy.read(f"/sessions/{agent.session}")["savings"]["saved_usd"]

    sizes = f"view {last['view_tokens'] / 1000:.0f}k of {last['history_tokens'] / 1000:.0f}k"
    assert status(*flags, session=agent.session) == f"{sizes} · saved ${saved:.2f}"
    assert status(*flags) == status(*flags, session=later.session) != status(*flags, session=agent.session)
    assert status(*flags, session="' or ''='") == "no turns yet"


def test_it_warns_while_the_proxy_cannot_store(status, start, sqlite, monkeypatch):  # noqa: F811
    proxy = start(**sqlite.settings)
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{proxy.url}/v1")
    agent = proxy.agent()
    agent.work(1)
    assert "⚠" not in status()

    with sqlite.locked():
        agent.work(1)
        assert status().endswith("⚠ the store is failing, so these figures are behind")


def test_a_store_of_the_first_format_is_named_and_left_as_it_is(status, tmp_path):
    old = gzip.decompress((Path(formats.__file__).parent / "0001.db.gz").read_bytes())
    (tmp_path / "data").mkdir()
    (file := tmp_path / "data" / module.FILE_NAME).write_bytes(old)

    assert status() == "⚠ the store has an older format, until `serve` or `run` upgrades it"
    assert file.read_bytes() == old


def test_whatever_is_wrong_becomes_the_line(status, tmp_path):
    assert status() == "no turns yet"
    assert not (tmp_path / "data").exists()
    assert "must be JSON with a session_id" in status(typed="[")
    assert "no option --colour" in status("--colour=red")
    assert "expected one argument" in status("--config")
    assert is_inert(status(f"--{HOSTILE}".replace(" ", "")))
    failing = status("--database-url", f"postgresql://me:a-secret@/db?host={tmp_path}")
    assert failing == "⚠ the store is failing: OperationalError"

    (tmp_path / "data").mkdir()
    (tmp_path / "data" / module.FILE_NAME).write_text("not a database " * 20)
    assert status() == "⚠ the store is failing: file is not a database"


def test_it_ends_though_its_input_never_does_and_loads_nothing_heavy(stack):
    never_ends, kept_open = os.pipe()
    for end in never_ends, kept_open:
        stack.callback(os.close, end)
    command = [sys.executable, "-X", "importtime", "-m", "proxy", "status"]

    done = subprocess.run(command, stdin=never_ends, capture_output=True, encoding="utf-8", timeout=PATIENCE)

    assert (done.returncode, done.stdout) == (0, "compact-proxy: ⚠ no status: the store or the input took too long\n")
    assert not [name for name in ("typer", "pydantic", "sqlalchemy", "httpx") if f" {name}\n" in done.stderr]
