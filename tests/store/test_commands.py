"""Commands work on a store that a proxy is using, and know nothing of its memory or its settings."""

import pytest

from proxy.store.backup import back_up
from proxy.store.sqlite_file import FILE_NAME
from tests.cli.support import cli, error
from tests.store.support import NOW, erase, flags
from tests.support import KEY, flat


@pytest.mark.parametrize("by", ["command", "replica"])
@pytest.mark.parametrize("goes_on_as", ["one", "fork"])
def test_an_erased_pin_does_not_come_back_from_memory(proxy, start_on_store, store, sim, by, goes_on_as):
    agent = proxy.agent()
    agent.work(8, headers={"x-compact-session": "one"})
    proxy.http.post("/sessions/one/pins", json={"text": "quince"}, headers={"x-api-key": KEY}).raise_for_status()
    agent.work(1, headers=NOW)
    assert "quince" in flat(sim.turns[-1].messages)
    if by == "command":
        cli("delete", "one", "-y", *flags(store))
    else:
        erase(start_on_store(), "/sessions/one", KEY).raise_for_status()
    agent.work(1, headers={"x-compact-session": goes_on_as})
    assert "quince" not in flat(sim.turns[-1].messages) + store.text()


def test_delete_takes_the_hashes_out_of_the_index(start, sqlite):
    proxy = start()
    agent, size = (
        proxy.agent(" ".join(f"word{n}" for n in range(500))),
        "SELECT sum(length(block)) FROM passage_words_data",
    )
    agent.work(1)
    proxy.read("/search", q="word1")
    assert sqlite.sql(size)[0][0] > 2_000
    cli("delete", agent.session, "-y", *flags(sqlite))
    assert sqlite.sql(size)[0][0] < 100


def test_status_reads_a_restored_backup_and_leaves_it_as_it_is(start, sqlite, tmp_path):
    proxy, backup = start(), tmp_path / "backup.db"
    proxy.agent().work(4)
    back_up(sqlite.data_dir, backup)
    line, content = cli("status", *flags(sqlite), input="").stdout, backup.read_bytes()
    proxy.agent("Paint the shed.").work(9)
    backup.rename(sqlite.file)
    assert cli("status", *flags(sqlite), input="").stdout == line
    assert sqlite.file.read_bytes() == content


def test_deleting_in_a_backup_leaves_the_live_files(start, sqlite, tmp_path):
    agent = start(files_dir=tmp_path / "files").agent()
    agent.work(8)
    agent.work(1, headers=NOW)
    back_up(sqlite.data_dir, tmp_path / FILE_NAME)
    cli("delete", agent.session, "-y", "--data-dir", tmp_path)
    assert list(tmp_path.glob("files/*/*"))


def test_pin_is_refused_from_the_moment_that_a_proxy_starts_with_no_archive(proxy, start_on_store, store):
    proxy.agent().work(2)
    start_on_store(archive=False)
    assert "--no-archive" in error("pin", "quince", *flags(store))
    start_on_store()
    assert "Pinned" in cli("pin", "quince", *flags(store)).stdout
