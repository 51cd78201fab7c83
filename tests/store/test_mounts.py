"""A disk that is full, and one that is read-only."""

import gzip
import json
import secrets
import shutil
import subprocess
import sys

import pytest

from proxy.simulator import call
from proxy.store.retention import retain
from proxy.store.search.index import catching_up
from tests.store.formats import FOLDER, SESSION
from tests.store.mounts import mounted
from tests.store.support import erase, health, is_whole, recovered
from tests.support import KEY


def fill(folder):
    with (folder / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        for _ in range(20_000):
            filler.write(b"x" * 4096)


def long_talk(proxy, results):
    agent = proxy.agent(secrets.token_hex(8), thinking=None)
    for number, result in enumerate(results):
        agent.history.append({"role": "assistant", "content": [call("read", path=f"{number}.txt")]})
        agent.answer(result)
    agent.turn("Done.")
    return agent


def words(count):
    return " ".join(secrets.token_hex(4) for _ in range(count))


def test_erasing_on_a_full_disk(sqlite, start, launch, tmp_path, monkeypatch):
    proxy = start()
    # Each is more than the reserve could hold: one large message, and many with words for the index.
    large, many = long_talk(proxy, [secrets.token_hex(1_500_000)]), long_talk(proxy, map(words, [600] * 200))
    kept = long_talk(proxy, [secrets.token_hex(1_500_000), "Keep the quince."])  # it follows them in the file
    proxy.__exit__()
    with sqlite.open() as database:
        list(catching_up(database))
    [(body,)] = sqlite.sql(
        "SELECT body FROM pieces JOIN holdings ON piece = pieces.id JOIN sessions ON key = session_key"
        f" WHERE sessions.id = '{large.session}' ORDER BY length(body) DESC LIMIT 1"
    )
    with mounted(tmp_path / "disk", "-t tmpfs -o size=12m none", monkeypatch) as disk:
        shutil.copy(sqlite.file, disk)
        kept.proxy = proxy = launch(sqlite, data_dir=tmp_path / "disk").ready()
        for agent in (large, many):
            assert recovered(proxy)
            fill(disk)
            assert health(proxy) == "failing"
            assert erase(proxy, f"/sessions/{agent.session}", KEY).status_code == 200
            assert proxy.get(f"/sessions/{agent.session}").status_code == 404
            (disk / "filler").unlink()
        assert recovered(proxy) and is_whole(kept)
        left = b"".join(path.read_bytes() for path in disk.glob("compact-proxy.db*"))
        assert len(left) < sqlite.file.stat().st_size - 2_500_000
        assert not any(body[at : at + 32] in left for at in range(4_000, len(body) - 4_000, 50_000))
        proxy.process.terminate()
        proxy.process.wait()
        shutil.copy(disk / sqlite.file.name, sqlite.file)
    assert sqlite.sql("PRAGMA integrity_check") == [("ok",)] and sqlite.sql("PRAGMA auto_vacuum") == [(1,)]

    with sqlite.open() as database:
        retain(database, None, 0, 0, 0)
    sqlite.sql("INSERT INTO passage_words (passage_words, rank) VALUES ('integrity-check', 1)")  # it has nothing more
    assert [each["session"] for each in start().read("/search", q="quince")["data"]] == [kept.session]


@pytest.mark.parametrize("state", ["closed", "killed", "copied without its index", "of the first format"])
def test_the_commands_read_a_store_on_a_read_only_mount(sqlite, start, tmp_path, monkeypatch, state):
    folder = tmp_path / "snapshot"
    if state == "of the first format":
        folder.mkdir()
        (folder / sqlite.file.name).write_bytes(gzip.decompress((FOLDER / "0001.db.gz").read_bytes()))
    else:
        proxy = start()
        proxy.agent().turn("Done.", headers={"x-compact-session": SESSION})
        if state == "closed":
            proxy.__exit__()
        shutil.copytree(sqlite.data_dir, folder, ignore=shutil.ignore_patterns("*-shm" * ("index" in state)))

    def command(*words):
        words = [sys.executable, "-m", "proxy", *words, "--data-dir", folder]
        return subprocess.run(words, capture_output=True, text=True)

    with mounted(folder, f"--bind --read-only {folder}", monkeypatch):
        listed = command("sessions", "--json")
        assert [each["id"] for each in json.loads(listed.stdout or "{}").get("data", [])] == [SESSION], listed.stderr
        if state == "of the first format":  # a pin must not go into the copy, and be lost with it
            assert "readonly" in command("pin", "Mind this.", "--session", SESSION).stderr
