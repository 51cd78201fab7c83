"""Faults that raise no error by themselves."""

import os
import re
import shutil
from pathlib import Path

import pytest

from proxy.store import database, files
from proxy.store.database import StoreError
from tests.store.support import NOW, erase, health, is_whole, only_grew, recovered
from tests.support import KEY, flat, metric

CUTS = {"to nothing": lambda _: 0, "in half": lambda size: size // 4096 * 2048}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.2)


def test_a_store_cut_to_nothing_is_not_taken_for_a_new_one(sqlite):
    with sqlite.open():
        pass
    os.truncate(sqlite.file, 0)
    with pytest.raises(StoreError, match="is an empty file; move it aside"):
        sqlite.open()
    assert sqlite.file.exists()


@pytest.mark.parametrize("cut", CUTS)
def test_a_store_cut_short_while_in_use(sqlite, start, sim, caplog, cut):
    proxy = start()
    agent = proxy.agent()
    agent.work(4)
    proxy.restart()  # which empties the log into the file
    agent.work(1)
    os.truncate(sqlite.file, size := CUTS[cut](sqlite.file.stat().st_size))
    agent.work(2)
    assert health(proxy) == "failing" and "cut short while in use" in caplog.text
    assert proxy.get("/sessions").status_code == 503 and only_grew(sim.turns)
    assert sqlite.file.stat().st_size == size

    sqlite.move_aside("", "-wal", "-shm")
    assert recovered(proxy) and is_whole(agent)


def test_a_store_cut_short_beside_its_log_is_refused_at_start(sqlite, start, tmp_path):
    proxy = start()
    agent = proxy.agent()
    agent.work(4)
    proxy.restart()
    agent.work(1)
    copied = shutil.copytree(sqlite.data_dir, tmp_path / "as after a kill")
    os.truncate(copied / sqlite.file.name, CUTS["in half"](sqlite.file.stat().st_size))
    with pytest.raises(StoreError, match="cut short"):
        database.Database(copied)


def test_a_log_deleted_while_in_use(sqlite, start, caplog):
    proxy = start()
    Path(f"{sqlite.file}-wal").unlink()
    assert health(proxy) == "failing" and "lost its -wal file" in caplog.text


def test_a_store_that_another_process_shrinks_or_alters_is_not_taken_for_damaged(sqlite, start):
    proxy, other = start(), start()
    going, staying = proxy.agent("Going."), proxy.agent("Staying.")
    going.work(12)
    sqlite.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert health(proxy) == "ok"
    erase(other, f"/sessions/{going.session}", KEY).raise_for_status()
    staying.work(1)
    sqlite.sql("VACUUM")
    sqlite.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    staying.work(1)
    assert health(proxy) == "ok" and is_whole(staying) and not metric(proxy, "store_errors_total")


def named_files(request):
    return [
        Path(path) for path in re.findall(r"/[^\s\"]+/compact-[0-9a-f]{32}/[\w.-]+\.(?:txt|md)", flat(request.body))
    ]


@pytest.mark.parametrize("fault", ["full", "no folder"])
def test_the_model_is_not_pointed_to_files_that_cannot_be_written(start, sim, tmp_path, monkeypatch, fault):
    folder, disk_usage = tmp_path / "files", shutil.disk_usage
    proxy = start(files_dir=folder)
    agent = proxy.agent()
    agent.work_directly(12)
    with monkeypatch.context() as patch:
        if fault == "full":
            full = disk_usage(tmp_path)._replace(free=0)
            patch.setattr(shutil, "disk_usage", lambda at: full if Path(at).is_relative_to(folder) else disk_usage(at))
        else:
            folder.touch()
        assert health(proxy) == "failing"
        agent.work_until_compacted()
        assert not named_files(sim.turns[-1]) and is_whole(agent)
        assert health(proxy) == "failing" and metric(proxy, "store_up") == 0
    if fault == "no folder":
        folder.unlink()
    assert recovered(proxy)
    agent.work(2)
    agent.work(1, headers=NOW)
    assert named_files(sim.turns[-1]) and all(path.exists() for path in named_files(sim.turns[-1]))


@pytest.mark.parametrize("cut_on", ["the first turn", "a later turn"])
def test_files_that_failed_at_a_cut_are_written_with_the_next_turn(start, sim, tmp_path, monkeypatch, cut_on):
    def over_quota(*_):
        raise OSError(122, "Disk quota exceeded")

    proxy = start(files_dir=tmp_path / "files")
    agent = proxy.agent()
    agent.work_directly(24 if cut_on == "the first turn" else 8)
    with monkeypatch.context() as patch:
        patch.setattr(files, "_write", over_quota)
        agent.work_until_compacted()
    assert len(sim.turns) == len(agent.responses) and metric(proxy, "store_errors_total") > 0

    agent.work(1)
    assert only_grew(sim.turns[-2:]) and is_whole(agent)
    assert named_files(sim.turns[-1]) and all(path.exists() for path in named_files(sim.turns[-1]))
