import pytest
from sqlalchemy import text

from proxy.relay import housekeeping
from proxy.simulator import call, user
from proxy.store import files
from proxy.store.erasing import trim
from proxy.store.records import session_key
from proxy.store.search import index
from tests.cli.support import HOSTILE, cli, error, is_inert, report
from tests.store.support import erase
from tests.support import ADMIN, KEY, eventually, filler, flat

SESSION = {"x-compact-session": "one"}


def hits(proxy, words, key=KEY, **query):
    return proxy.read("/search", key, q=words, **query)["data"]


def refs(proxy, words, **query):
    """Each is checked to lead to the words."""
    found = hits(proxy, words, **query)
    for hit in found:
        original = proxy.read(f"/sessions/{hit['session']}/refs/{hit['ref']}", branch=hit["branch"])
        assert words in flat(original["content"]) and original["role"] == hit["role"]
    return [hit["ref"] for hit in found]


def reads(agent, output, headers=()):
    agent.turn([call("read", path="notes.txt")], headers=headers)
    agent.answer(output)


def test_each_message_is_one_hit_newest_first(proxy):
    agent = proxy.agent("Find the quince.")
    reads(agent, f"{filler('notes', 900)}\nthe café's quince rota 東京タワー\nend")
    agent.turn("A quince, found.")
    assert refs(proxy, "quince") == ["m3.0", "m2.0", "m0.0"]
    agent.say("Go on.")
    agent.work_until_compacted(chars=6000)
    assert refs(proxy, "quince") == ["m3.0", "m2.0", "m0.0"]

    [hit] = hits(proxy, "CAFE 東京")
    assert (hit["session"], hit["title"], hit["turn"]) == (agent.session, "Find the quince.", len(agent.responses))
    assert (hit["snippet"], hit["marks"]) == ("the café's quince rota 東京タワー", [[4, 8], [23, 25]])
    pages = [proxy.read("/search", q="quince", limit=2, offset=offset) for offset in (0, 2)]
    assert [(len(page["data"]), page["has_more"]) for page in pages] == [(2, True), (1, False)]


def test_a_tenant_finds_only_its_own_and_the_admin_is_told_whose(proxy):
    mine, theirs = proxy.agent("My quince."), proxy.agent("Their quince.", key="other-key")
    for agent in (mine, theirs):
        agent.turn("Done.")
    [own], everyone = hits(proxy, "quince"), hits(proxy, "quince", ADMIN)
    assert [hit["snippet"] for hit in everyone] == ["Their quince.", "My quince."] and everyone[1] == own
    assert hits(proxy, "quince", ADMIN, tenant=own["tenant"]) == [own]
    assert hits(proxy, "quince", ADMIN, session=mine.session) == [own]
    assert hits(proxy, "quince", session=theirs.session) == []
    assert proxy.get("/search", q="quince", tenant=everyone[0]["tenant"]).status_code == 404


def test_any_text_is_a_query_and_none_is_refused(proxy):
    proxy.agent("A quince.").turn("Done.")
    for words in ("*", '"', "\0", "' OR 1=1 --", "NEAR(a b)", "a:* & !b", "%", "\\"):
        assert hits(proxy, words) == []
    assert len(hits(proxy, '"quince*\0')) == 1
    assert [proxy.get("/search", q=words).status_code for words in (" ", "a" * 501)] == [400, 400]


def test_a_hit_leads_to_its_own_part_or_fork(start):
    proxy = start()
    agent = proxy.agent()
    reads(agent, "a quince", SESSION)
    agent.work(2, headers=SESSION)
    agent.history[2:] = []
    agent.answer("a medlar")
    agent.turn("Done.", headers=SESSION)
    agent.history = [user("This goes on from a summary.")]
    reads(agent, "another quince", SESSION)
    agent.work(2, headers=SESSION)

    assert refs(proxy, "quince") == ["m2.0", "m2.0"] and refs(proxy, "medlar") == ["m2.0"]
    assert [(hit["part"], hit["snippet"]) for hit in hits(proxy, "quince")] == [(2, "another quince"), (1, "a quince")]


def test_a_drifting_history_is_found_once_with_what_the_client_cleared_or_dropped(proxy):
    agent = proxy.agent()
    for minute, output in enumerate(["a medlar", "a damson", "a sloe", "more", "more", "more"]):
        agent.history[0] = user(f"Time 12:0{minute}. Find the quince.")
        if minute == 4:
            agent.history[4]["content"][0]["content"] = "[cleared]"
        if minute == 5:
            del agent.history[1:3]
        reads(agent, output)
    agent.turn("A greengage.")

    assert len(proxy.read("/sessions")["data"]) == 1
    found = {word: refs(proxy, word) for word in ("quince", "medlar", "damson", "sloe", "greengage")}
    assert found == {
        "quince": ["m0.0"],
        "medlar": ["m2.0"],
        "damson": ["m4.0"],
        "sloe": ["m6.0"],
        "greengage": ["m13.0"],
    }


def test_what_is_erased_is_not_found_and_a_fork_keeps_its_own(proxy, store):
    agent, fork = proxy.agent("A quince."), proxy.agent("A quince.")
    agent.turn("A medlar.", headers=SESSION)
    fork.turn("A damson.", headers={"x-compact-session": "two"})
    assert len(hits(proxy, "quince")) == 2
    erase(proxy, "/sessions/one", KEY).raise_for_status()
    assert [hit["session"] for hit in hits(proxy, "quince")] == ["two"] and not hits(proxy, "medlar")
    erase(proxy, "/sessions/two", KEY).raise_for_status()
    assert store.count("passages") == 0


def test_what_retention_trims_is_not_found_and_the_rest_still_is(proxy, store, clock):
    agent = proxy.agent("A quince.")
    agent.turn("A medlar.", headers=SESSION)
    [hit] = hits(proxy, "medlar")
    clock.advance(100)
    del agent.history[1:]
    agent.work(2, headers=SESSION)
    with store.open() as database:
        trim(database, None, session_key(hit["tenant"], "one"), clock() - 50)
    assert refs(proxy, "medlar") == [] and refs(proxy, "quince") == ["m0.0"]


def test_no_word_is_in_the_index_and_a_purge_takes_the_hashes_too(sqlite, start):
    proxy, words = start(), " ".join(f"medlar{number}" for number in range(5_000))
    proxy.agent().turn(words, headers=SESSION)
    proxy.agent("A quince.").turn("Done.")
    assert hits(proxy, "medlar4999")
    assert "medlar" not in repr([sqlite.sql(f"SELECT * FROM {name}") for name in ("passages", "passage_words_data")])

    def size():
        return sqlite.sql("SELECT sum(length(block)) FROM passage_words_data")[0][0]

    erase(proxy, "/sessions/one", KEY).raise_for_status()
    assert size() > 20_000
    with sqlite.open() as database:
        assert list(index.purging(database)) and size() < 1_000
        assert not list(index.purging(database))
        with database.writing() as connection:
            connection.execute(text("INSERT INTO passage_words (passage_words, rank) VALUES ('integrity-check', 1)"))
    assert hits(proxy, "quince")


def test_a_session_erased_while_it_is_indexed_leaves_nothing(proxy, store, monkeypatch):
    proxy.agent().turn("A quince.", headers=SESSION)
    with store.open() as database:
        monkeypatch.setattr(database, "require_room", lambda: erase(proxy, "/sessions/one", KEY).raise_for_status())
        assert list(index.catching_up(database))
    assert store.count("passages") == 0


def test_a_reply_that_ends_while_its_turn_is_indexed_is_not_missed(proxy, store, monkeypatch):
    proxy.agent().turn("A quince.")
    store.sql("UPDATE turns SET hidden = reply, reply = NULL")
    with store.open() as database:
        monkeypatch.setattr(database, "require_room", lambda: store.sql("UPDATE turns SET reply = hidden"))
        list(index.catching_up(database))
    assert refs(proxy, "quince") == ["m1.0"]


def test_the_index_fills_in_the_background_and_counts_toward_retention(start_on_store, store, monkeypatch):
    monkeypatch.setattr(housekeeping, "PAUSE_SECONDS", 0.01)
    start_on_store().agent().turn("Done.")
    eventually(lambda: store.count("passages") == 2)
    assert store.sql("SELECT count(*) FROM holdings JOIN pieces ON id = piece WHERE size > length(body)") == [(2,)]


def test_a_store_that_cannot_be_written_is_searched_as_far_as_it_is_indexed(start, monkeypatch):
    proxy = start()
    proxy.agent("A quince.").turn("Done.")
    assert hits(proxy, "quince")
    proxy.agent("Another quince.").turn("Done.")
    monkeypatch.setattr(files, "nearly_full", lambda _: True)
    found = proxy.read("/search", q="quince")
    assert (len(found["data"]), found["pending_turns"]) == (1, 1)
    assert proxy.read("/search", "other-key", q="quince")["pending_turns"] == 0


def test_with_no_archive_nothing_is_indexed(sqlite, start):
    proxy = start(archive=False)
    proxy.agent("A quince.").work(2)
    assert proxy.read("/search", q="quince") == {"data": [], "has_more": False, "pending_turns": 0}
    assert report("search", "quince", "--data-dir", sqlite.data_dir)["data"] == []
    assert sqlite.count("passages") == 0


@pytest.fixture
def at(store):
    return ("--database-url", store.url) if store.url else ("--data-dir", store.data_dir)


def test_the_command_finds_what_the_route_finds_and_says_how_to_read_it(proxy, at):
    agent = proxy.agent(f"A quince {HOSTILE}")
    agent.turn("Done.")
    assert report("search", "a", "quince", *at) == proxy.read("/search", ADMIN, q="a quince")
    printed = cli("search", "quince", *at).stdout
    assert is_inert(printed) and "[bold red]loud" in printed
    wanted = printed.partition(" show ")[2].split()[:5]
    assert "A quince" in cli("show", *wanted, *at).stdout
    assert "No message" in cli("search", "medlar", *at).stdout
    assert "no words" in error("search", " ", *at)
