"""Whose sessions `stats` and `search` read, and whose a hit is."""

from proxy.store.search.index import pending_turns
from tests.cli.support import error, report
from tests.support import ADMIN


async def test_a_tenant_is_known_by_every_name_that_is_printed(proxy, clean_environment):
    await proxy.agent("Paint the shed.", metadata={"user_id": "alice"}).work(2)
    await proxy.agent("Paint the fence.", key="other").work(1)
    [session], at = (await proxy.read("/sessions"))["data"], ("--data-dir", proxy.settings.data_dir)

    for name in session["tenant"], session["tenant"][:12], session["owner"]:
        assert report("stats", "--tenant", name, *at)["turns"] == 2
        assert [hit["owner"] for hit in report("search", "paint", "--tenant", name, *at)["data"]] == [session["owner"]]
    for command in ["stats"], ["search", "paint"]:
        assert "there is no tenant 'key_'" in error(*command, "--tenant", "key_", *at)


async def test_a_made_up_key_does_not_get_the_index_written(agent):
    proxy = agent.proxy
    database = proxy.app.state.services.database
    waiting = pending_turns(database, None)

    assert (await proxy.read("/search", "made-up", q="build"))["data"] == []
    assert pending_turns(database, None) == waiting > 0
    assert (await proxy.read("/search", ADMIN, q="build"))["data"]
