import gzip
import os
import pty
import shutil
import sqlite3
from contextlib import closing

import pytest

from proxy.store import backup, database
from proxy.store.database import StoreError
from proxy.store.sqlite_file import log_of
from tests.cli.support import cli, error
from tests.store.formats import FOLDER, SESSION
from tests.store.support import flags, health, is_whole, only_grew, recovered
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
    assert f"Restored 1 session to {sqlite.file}" in cli("restore", copy, *flags(sqlite), umask=0).stdout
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
def test_restoring_is_refused_beside_a_proxy_and_works_once_it_is_killed(sqlite, launch, start, copy, make):
    killed = launch(sqlite).ready()
    before, after = before_and_after(killed, sqlite, copy, make)
    assert "is in use; stop the proxy" in error("restore", copy, "-y", *flags(sqlite))
    after.work(1)
    assert health(killed) == "ok" and is_whole(after)

    killed.kill()
    content = copy.read_bytes()
    assert backup.restore(sqlite.data_dir, copy) == 1 and copy.read_bytes() == content
    before.proxy = start()
    assert listed(before.proxy) == {before.session} and is_whole(before) and sound(sqlite)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (lambda copy: copy.unlink(), "there is no file"),
        (lambda copy: copy.write_text("not a database " * 99), "is damaged, or is no database"),
        (lambda copy: os.truncate(copy, copy.stat().st_size // 2), "is damaged, or is no database"),
        (lambda copy: os.truncate(copy, copy.stat().st_size - 100), "is damaged, or is no database"),
        (lambda copy: os.truncate(copy, 0), "is no backup of a compact-proxy store"),
        (lambda copy: alter(copy, "DROP TABLE secrets"), "is no backup of a compact-proxy store"),
        (lambda copy: alter(copy, "UPDATE alembic_version SET version_num = '9999'"), "from a newer compact-proxy"),
    ],
)
def test_a_file_that_cannot_be_a_store_is_not_restored(sqlite, copy, change, refusal):
    with sqlite.open():
        by_command(sqlite, copy)
    whole = sqlite.raw()
    change(copy)
    with pytest.raises(StoreError, match=refusal):
        backup.restore(sqlite.data_dir, copy)
    assert sqlite.raw() == whole


def alter(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute(statement)


def test_restore_names_what_stands_in_its_way(sqlite, copy):
    with sqlite.open():
        by_command(sqlite, copy)
    assert "pg_restore" in error("restore", copy, "--database-url", "postgresql://127.0.0.1:1/name")
    with pytest.raises(StoreError, match="is the store itself"):
        backup.restore(sqlite.data_dir, sqlite.file)
    sqlite.file.write_bytes(spoiled := b"not a database\n" * 99)
    with pytest.raises(StoreError, match="move it aside"):
        backup.restore(sqlite.data_dir, copy)
    assert sqlite.raw() == spoiled


def test_restore_asks_first_on_a_terminal(sqlite, copy, stack):
    with sqlite.open():
        by_command(sqlite, copy)
    whole, (keyboard, terminal) = sqlite.raw(), pty.openpty()
    for end in keyboard, terminal:
        stack.callback(os.close, end)
    os.write(keyboard, b"n\n")
    assert "nothing was restored" in cli("restore", copy, *flags(sqlite), stdin=terminal, status=1).stderr
    assert sqlite.raw() == whole


def test_a_backup_of_the_first_format_is_restored_and_then_upgraded(sqlite, start, copy):
    copy.write_bytes(gzip.decompress((FOLDER / "0001.db.gz").read_bytes()))
    with sqlite.open():
        pass
    backup.restore(sqlite.data_dir, copy)
    assert listed(start(retention_days=0)) == {SESSION}


@pytest.mark.parametrize("make", [by_command, by_sqlite])
@pytest.mark.parametrize("put", [os.replace, shutil.copyfile])
def test_a_file_swapped_under_a_running_proxy_is_left_alone_and_so_is_the_log(sqlite, start, copy, make, put, caplog):
    proxy = start()
    before, after = before_and_after(proxy, sqlite, copy, make)
    content = copy.read_bytes()
    put(copy, sqlite.file)
    after.work(2)
    assert health(proxy) == "failing" and "was replaced while in use, so nothing more is written" in caplog.text
    proxy.__exit__()
    assert_refused_beside_the_log(sqlite)
    assert sqlite.file.read_bytes() == content

    sqlite.move_aside("-wal", "-shm")
    proxy.__enter__()
    assert listed(proxy) == {before.session} and is_whole(before) and sound(sqlite)
    assert not any(path.stat().st_mode & 0o077 for path in sqlite.data_dir.iterdir())


def assert_refused_beside_the_log(sqlite):
    log = log_of(sqlite.file).read_bytes()
    with pytest.raises(StoreError, match=r"move that log and compact-proxy\.db-shm aside"):
        database.Database(sqlite.data_dir)
    with pytest.raises(StoreError, match=r"move that log|there is no store"):
        backup.back_up(sqlite.data_dir, sqlite.data_dir.parent / "stale.db")
    assert log and log_of(sqlite.file).read_bytes() == log


@pytest.mark.parametrize("put", [os.replace, shutil.copyfile, lambda _, file: file.unlink()])
def test_the_log_of_a_killed_proxy_is_neither_deleted_nor_written_into_another_file(sqlite, launch, copy, put):
    killed = launch(sqlite).ready()
    before_and_after(killed, sqlite, copy)
    killed.kill()
    put(copy, sqlite.file)
    assert_refused_beside_the_log(sqlite)


def test_a_restored_store_keeps_its_own_log_after_a_kill(sqlite, launch, start, copy):
    with sqlite.open():
        by_command(sqlite, copy)
    backup.restore(sqlite.data_dir, copy)
    killed = launch(sqlite).ready()
    agent = killed.agent()
    agent.work(2)
    killed.kill()
    agent.proxy = start()
    assert recovered(agent.proxy) and is_whole(agent)
