import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from proxy.store import backup
from proxy.store.database import StoreError
from tests.cli.support import cli, error
from tests.store.support import health, is_whole, only_grew, recovered
from tests.support import KEY


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "monday.db"


def listed(proxy):
    return {row["id"] for row in proxy.read("/sessions")["data"]}


def sound(store):
    return store.sql("PRAGMA integrity_check") == [("ok",)]


def test_a_backup_of_a_running_proxy_is_private_and_restores_everything(sqlite, start, sim, copy):
    proxy = start()
    agent = proxy.agent("Mend the quince parser.")
    agent.work_directly(12)
    agent.work_until_compacted()
    with sqlite.locked():  # as while a turn is written
        assert f"Copied 1 session to {copy}" in cli("backup", copy, "--data-dir", sqlite.data_dir, umask=0).stdout
    assert copy.stat().st_mode & 0o777 == 0o600 and not list(copy.parent.glob(".*"))

    proxy.__exit__()
    sqlite.delete()
    sqlite.data_dir.mkdir()
    shutil.copyfile(copy, sqlite.file)
    sqlite.file.chmod(0o644)
    proxy.__enter__()
    assert is_whole(agent) and proxy.read("/search", KEY, q="quince")["data"]
    agent.work(1)
    assert only_grew(sim.turns[-2:])
    assert not any(path.stat().st_mode & 0o077 for path in sqlite.data_dir.iterdir())


def test_what_cannot_be_backed_up_is_named_and_leaves_nothing(sqlite, copy):
    def refusal(target):
        with pytest.raises(StoreError) as refused:
            backup.back_up(sqlite.data_dir, target)
        return str(refused.value)

    assert "there is no store" in refusal(copy) and not sqlite.data_dir.exists()
    with sqlite.open():
        pass
    whole = sqlite.raw()
    assert "exists already" in refusal(sqlite.file)
    assert "part of the store" in refusal(sqlite.file.with_name(f"{sqlite.file.name}-wal"))
    assert "No such file or directory" in refusal(copy / "within")
    assert sqlite.raw() == whole
    sqlite.file.write_bytes(whole[: len(whole) // 2])
    assert "malformed" in refusal(copy)
    assert list(copy.parent.iterdir()) == [sqlite.data_dir]
    assert "pg_dump" in error("backup", copy, "--database-url", "postgresql://127.0.0.1:1/name")


def by_command(sqlite, copy):
    backup.back_up(sqlite.data_dir, copy)


def by_sqlite(sqlite, copy):
    with sqlite.connect() as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)


def before_and_after(proxy, sqlite, copy, make=by_command):
    """A session that is in the backup, and one that is only in the store's log."""
    before, after = proxy.agent("Before."), proxy.agent("After.")
    before.work(3)
    make(sqlite, copy)
    after.work(2)
    return before, after


@pytest.mark.parametrize("make", [by_command, by_sqlite])
@pytest.mark.parametrize("then", ["goes on", "stops"])
def test_a_backup_moved_into_place_under_a_running_proxy(sqlite, start, copy, make, then, caplog):
    proxy = start()
    before, after = before_and_after(proxy, sqlite, copy, make)
    copy.replace(sqlite.file)
    if then == "stops":
        proxy.restart()
    assert listed(proxy) == {before.session} and is_whole(before)
    after.work(1)
    assert health(proxy) == "ok" and is_whole(after) and sound(sqlite)
    assert then == "stops" or "was replaced" in caplog.text


@pytest.mark.parametrize("make", [by_command, by_sqlite])
def test_a_backup_copied_over_a_store_in_use_is_left_alone_until_a_restart(sqlite, start, copy, make, caplog):
    proxy = start()
    before, after = before_and_after(proxy, sqlite, copy, make)
    shutil.copyfile(copy, sqlite.file)
    after.work(2)
    assert health(proxy) == "failing" and "overwritten while in use; restart" in caplog.text
    proxy.__exit__()
    assert sqlite.raw() == copy.read_bytes()
    proxy.__enter__()
    assert listed(proxy) == {before.session} and is_whole(before) and sound(sqlite)


@pytest.mark.parametrize("put", [os.replace, shutil.copyfile])
def test_the_log_of_a_killed_proxy_is_not_written_into_the_backup(sqlite, launch, start, copy, put):
    killed = launch(sqlite).ready()
    before, _ = before_and_after(killed, sqlite, copy)
    killed.kill()
    put(copy, sqlite.file)
    before.proxy = start()
    assert listed(before.proxy) == {before.session} and is_whole(before) and sound(sqlite)


def test_a_restored_store_keeps_its_own_log_after_a_kill(sqlite, launch, start, copy):
    with sqlite.open():
        by_command(sqlite, copy)
    copy.replace(sqlite.file)
    killed = launch(sqlite).ready()
    agent = killed.agent()
    agent.work(2)
    killed.kill()
    agent.proxy = start()
    assert recovered(agent.proxy) and is_whole(agent)
