"""A disk that is full, and one that is read-only."""

import gzip
import json
import secrets
import shutil
import subprocess
import sys

import pytest

from tests.store.formats import FOLDER, SESSION
from tests.store.mounts import mounted
from tests.store.support import erase, health, is_whole, recovered
from tests.support import KEY


def fill(folder):
    with (folder / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        for _ in range(20_000):
            filler.write(b"x" * 4096)


def test_erasing_on_a_full_disk_is_refused_until_there_is_room(sqlite, launch, tmp_path, monkeypatch):
    with mounted(tmp_path / "disk", "-t tmpfs -o size=12m none", monkeypatch) as disk:
        proxy = launch(sqlite, data_dir=tmp_path / "disk", budget_tokens=150_000).ready()
        going, staying, earlier = (proxy.agent(secrets.token_hex(20_000)) for _ in range(3))
        for agent in (going, staying, earlier):
            agent.turn("Done.")
        erase(proxy, f"/sessions/{earlier.session}", KEY).raise_for_status()  # this gives back the log's own room
        fill(disk)
        assert health(proxy) == "failing"
        assert erase(proxy, f"/sessions/{going.session}", KEY).status_code == 503
        assert "free some of the disk" in proxy.output and is_whole(going)
        (disk / "filler").unlink()
        assert erase(proxy, f"/sessions/{going.session}", KEY).status_code == 200
        assert recovered(proxy) and is_whole(staying)


@pytest.mark.parametrize("state", ["closed", "killed", "copied without its index", "of the first format"])
def test_a_store_on_a_read_only_mount_is_read_in_place_or_refused(sqlite, start, tmp_path, monkeypatch, state):
    folder = tmp_path / "snapshot"
    if state == "of the first format":
        folder.mkdir()
        (folder / sqlite.file.name).write_bytes(gzip.decompress((FOLDER / "0001.db.gz").read_bytes()))
    else:
        proxy = start()
        proxy.agent().turn("Done.", headers={"x-compact-session": SESSION})
        if state == "closed":
            proxy.__exit__()
        shutil.copytree(sqlite.data_dir, folder, ignore=shutil.ignore_patterns("*-shm") if "index" in state else None)

    def command(*words):
        words = [sys.executable, "-m", "proxy", *words, "--data-dir", folder]
        return subprocess.run(words, capture_output=True, text=True)

    with mounted(folder, f"--bind --read-only {folder}", monkeypatch):
        listed = command("sessions", "--json")
        if state in ("closed", "killed"):
            assert [each["id"] for each in json.loads(listed.stdout)["data"]] == [SESSION]
            assert "readonly" in command("pin", "Mind this.", "--session", SESSION).stderr
        else:
            assert listed.returncode == 1 and "copy its folder to a disk that can be written" in listed.stderr
