import gc
import sqlite3
import subprocess
import sys

import pytest
from sqlalchemy import inspect

from proxy.planner.record import Turn
from proxy.settings import Settings
from proxy.store import FORMAT, schema
from proxy.store.archive import Archive
from proxy.store.database import Database, StoreError
from proxy.store.records import Record
from proxy.store.retention import limits_in_force
from tests.cli.support import error, report
from tests.store.support import health, is_whole, only_grew, recovered
from tests.support import history_of


def refusal(process):
    assert process.process.wait(60) == 1
    (line,) = process.output.strip().splitlines()
    return line


def layout(connection):
    found = inspect(connection)
    parts = (
        found.get_multi_columns,
        found.get_multi_foreign_keys,
        found.get_multi_indexes,
        found.get_multi_table_options,
    )
    keys = {table: key["constrained_columns"] for table, key in found.get_multi_pk_constraint().items()}
    return [keys, *({table: repr(each) for table, each in part().items()} for part in parts)]


def test_the_migrations_make_the_tables_that_the_code_describes(store):
    with store.open() as database, database.writing() as connection:
        migrated = layout(connection)
        schema.metadata.drop_all(connection)
        schema.metadata.create_all(connection)
        assert layout(connection) == migrated
    assert store.sql("SELECT * FROM alembic_version") == [(FORMAT,)]


def test_another_programs_table_is_not_taken_for_ours(postgres):
    postgres.sql("CREATE TABLE sessions (theirs text)")
    with pytest.raises(StoreError, match='"sessions" already exists'):
        postgres.open()
    assert postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("sessions",)]


def test_the_commands_read_postgres(postgres, start):
    proxy = start(**postgres.settings)
    agent = proxy.agent()
    agent.turn("Done.")
    at = "--database-url", postgres.url
    assert [each["id"] for each in report("sessions", *at)["data"]] == [agent.session]
    assert report("show", agent.session, *at)["messages"] == agent.history
    assert report("stats", *at)["turns"] == 1


def test_the_commands_make_no_tables_in_a_database_with_no_store(postgres):
    assert "holds no compact-proxy store" in error("sessions", "--database-url", postgres.url)
    assert postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


def test_a_newer_store_is_refused_by_name(store, launch):
    with store.open() as database:
        store.sql("UPDATE alembic_version SET version_num = '9999'")
    line = refusal(launch(store))
    assert f"{database.name} is from a newer compact-proxy: its format is 9999" in line
    assert "pg-password" not in line
    assert store.sql("SELECT * FROM alembic_version") == [("9999",)]


@pytest.mark.parametrize("spoil", [lambda whole: b"not a database\n" * 99, lambda whole: whole[: len(whole) // 2]])
def test_a_corrupt_file_is_refused_and_left_as_it_is(sqlite, spoil):
    with sqlite.open():
        pass
    sqlite.file.write_bytes(spoiled := spoil(sqlite.file.read_bytes()))
    with pytest.raises(StoreError, match=f"{sqlite.file}.*move it aside"):
        sqlite.open()
    assert sqlite.raw() == spoiled


def test_damage_found_later_stops_all_writing_until_the_file_is_moved_aside(sqlite, start, sim):
    with sqlite.open() as database:
        limits_in_force(database, Settings(), is_server=True)  # so that the proxy's start changes nothing
        [(page,)] = sqlite.sql("SELECT rootpage FROM sqlite_master WHERE name = 'ix_turns_link'")
        [(size,)] = sqlite.sql("PRAGMA page_size")
    with sqlite.file.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    spoiled = sqlite.file.read_bytes()
    proxy = start()
    agent = proxy.agent()
    agent.work(3)
    assert health(proxy) == "failing"
    assert only_grew(sim.turns)

    sqlite.move_aside("", "-wal", "-shm")
    assert recovered(proxy) and is_whole(agent)
    assert sqlite.file.with_name("aside.db").read_bytes() == spoiled


def test_a_write_that_meets_damage_lets_go_of_its_lock_and_changes_nothing(sqlite):
    with sqlite.open():
        pages = sqlite.sql("SELECT rootpage FROM sqlite_master WHERE tbl_name = 'holdings'")
        [(size,)] = sqlite.sql("PRAGMA page_size")
    with sqlite.file.open("r+b") as file:
        for (page,) in pages:
            file.seek((page - 1) * size)
            file.write(b"\xff" * size)
    with sqlite.open() as database:
        archive, history = Archive(database), history_of({"role": "user", "content": "Hi"})
        archive.probe()  # so that the log holds something
        spoiled = digest_of(sqlite.file)
        turn = Turn(id="turn", session="s", session_key=b"s", at=1, model="m", link=history.links[0], depth=1)
        with pytest.raises(StoreError, match="move it aside") as refused:
            archive.record(Record(None, turn, history))
        elsewhere(
            "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')", sqlite.file
        )
        del refused
        gc.collect()
        assert digest_of(sqlite.file) == spoiled


def elsewhere(code, file):
    """In another process: to close the file in this one would drop SQLite's locks on it."""
    return subprocess.check_output([sys.executable, "-c", code, file])


def digest_of(file):
    return elsewhere("import sys, zlib; print(zlib.crc32(open(sys.argv[1], 'rb').read()))", file)


def test_a_connection_that_breaks_in_a_write_is_replaced_without_a_traceback(postgres, caplog):
    with postgres.open() as database:
        with pytest.raises(StoreError, match="terminating connection"), database.writing() as connection:
            connection.exec_driver_sql("SELECT pg_terminate_backend(pg_backend_pid())")
        Archive(database).probe()
    assert not caplog.records


def test_postgres_down_at_start_is_one_line_without_the_password(postgres, launch):
    with postgres.down():
        line = refusal(launch(postgres))
    assert postgres.name in line and "connection" in line and "pg-password" not in line


@pytest.mark.parametrize("url", ["mysql://user:secret@localhost/name", "secret"])
def test_another_kind_of_url_is_refused_without_quoting_it(tmp_path, url):
    with pytest.raises(StoreError, match="setting database_url") as refused:
        Database(tmp_path, url)
    assert "secret" not in str(refused.value)


def test_proxies_that_start_at_once_share_one_store_and_one_token(store, launch):
    proxies = [launch(store, admin_token=None) for _ in range(3)]
    first, *others = [proxy.ready() for proxy in proxies]
    agent = first.agent()
    agent.work(1)
    token = (store.data_dir / "admin-token").read_text().strip()
    for agent.proxy in others:
        assert is_whole(agent)
        assert len(agent.proxy.read("/sessions", token)["data"]) == 1


def test_only_its_owner_reads_the_data_folder(sqlite, start):
    start(admin_token=None).agent().work(1)
    assert not any(path.stat().st_mode & 0o077 for path in [sqlite.data_dir, *sqlite.data_dir.iterdir()])


def test_a_sqlite_that_is_too_old_is_refused_at_the_start(sqlite, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"older than 3\.35"):
        sqlite.open()


def test_a_first_start_that_fails_does_not_block_the_next(sqlite, monkeypatch):
    def failing(*_):
        raise sqlite3.OperationalError("disk I/O error")

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr("proxy.store.sqlite_file.SqliteFile.connect", failing)
        sqlite.open()
    with sqlite.open():
        assert sqlite.count("sessions") == 0
