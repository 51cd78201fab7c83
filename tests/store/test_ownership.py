"""Processes with different settings share a store, and none erases under limits that its owner did not choose."""

import pytest

from proxy.settings import Settings
from proxy.store.retention import DAY, limits_in_force
from tests.cli.support import cli
from tests.store.support import NOW, erase
from tests.store.test_formats import restore
from tests.support import KEY, eventually

SERVE, RUN = True, False


def test_run_leaves_a_servers_archive_alone(start_on_store, store, clock, upstream, tmp_path):
    clock.advance(-40 * DAY)
    agent = start_on_store(retention_days=0, files_dir=tmp_path / "files").agent()
    agent.work(8)
    agent.work(1, headers=NOW)
    at = ["--data-dir", store.data_dir, *(["--database-url", store.url] if store.url else [])]
    cli("run", "--upstream", upstream, *at, "--", "sleep", "0.3")
    assert "retention_days is 0" in (store.data_dir / "run.log").read_text()
    assert store.count("sessions") == 1 and list(tmp_path.glob("files/*/*"))


@pytest.mark.parametrize(
    ("earlier", "is_server", "given", "days"),
    [
        ([], RUN, None, 30),
        ([(SERVE, 0)], RUN, None, 0),
        ([(SERVE, 90)], RUN, 1, 90),
        ([(SERVE, 7)], RUN, None, 30),
        ([(SERVE, None)], RUN, 0, 0),
        ([(SERVE, None)], RUN, 90, 90),
        ([(SERVE, 0), (RUN, 1)], SERVE, None, 0),
        ([(SERVE, 0)], SERVE, 7, 7),
        ([(SERVE, 7), (SERVE, None)], RUN, 1, 30),
        ([(SERVE, 7)], SERVE, None, 30),
        ([(RUN, 90)], RUN, None, 90),
        ([(RUN, 90)], RUN, 7, 7),
        ([(RUN, 1)], SERVE, None, 30),
    ],
)
def test_whose_limit_holds(sqlite, earlier, is_server, given, days):
    with sqlite.open() as database:
        for server, limit in [*earlier, (is_server, given)]:
            chosen = {} if limit is None else {"retention_days": limit}
            limits = limits_in_force(database, Settings(**chosen), is_server=server)
    assert limits == {"retention_days": days, "retention_mb": 2_000}


def test_an_older_store_whose_limits_nobody_knows_loses_nothing_until_a_server_comes(store):
    restore(store, "0001")
    with store.open() as database:
        limits = [limits_in_force(database, Settings(), is_server=each) for each in (RUN, SERVE, RUN)]
    assert [each["retention_days"] for each in limits] == [0, 30, 30]


@pytest.mark.parametrize("by", ["request", "retention"])
def test_files_go_with_their_session_whichever_process_erases_it(start_on_store, store, clock, tmp_path, by):
    agent = start_on_store(files_dir=tmp_path / "files").agent()
    agent.work(8)
    agent.work(1, headers=NOW)
    assert list(tmp_path.glob("files/*/*"))
    if by == "request":
        erase(start_on_store(), f"/sessions/{agent.session}", KEY).raise_for_status()
    else:
        clock.advance(40 * DAY)
        start_on_store()
    eventually(store.is_empty)
    assert not list(tmp_path.glob("files/*"))
