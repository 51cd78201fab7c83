import gzip
import hashlib
import json
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import MetaData, create_engine

from proxy.messages.models import model_named
from proxy.store import FORMAT
from proxy.store.migrations import MIGRATIONS, migrate
from tests.cli.support import cli, error, report
from tests.store.formats import FOLDER, SESSION
from tests.store.support import extends, flags, plain
from tests.support import MODEL, flat


def unpacked(revision, ending):
    return gzip.decompress((FOLDER / f"{revision}.{ending}.gz").read_bytes())


def for_postgres(row):
    if "words" in row:  # a passage, which takes its id from a sequence
        del row["id"]
        row["words"] = [int(word, 16) for word in row["words"].split()]
    return row


def restore(store, revision, name=None):
    """On PostgreSQL, the migrations up to that format make the tables, and the stored file gives their rows."""
    store.data_dir.mkdir()
    file = store.data_dir / "rows.db" if store.url else store.file
    file.write_bytes(unpacked(name or revision, "db"))
    if not store.url:
        return
    engine, found = create_engine(store.url.replace("postgresql:", "postgresql+psycopg:")), MetaData()
    with engine.begin() as connection, closing(sqlite3.connect(file)) as source:
        migrate(connection, revision)
        found.reflect(connection, only=lambda name, _: name != "alembic_version")
        source.row_factory = sqlite3.Row
        for table in found.sorted_tables:
            if rows := source.execute(f"SELECT * FROM {table.name}").fetchall():
                connection.execute(table.insert(), [for_postgres(dict(row)) for row in rows])
    engine.dispose()


@pytest.mark.parametrize("revision", MIGRATIONS)
def test_a_stored_format_opens_whole_and_goes_on_with_the_same_view(store, start_on_store, sim, revision):
    conversation = json.loads(unpacked(revision, "json"))
    history, fields, last = (conversation[name] for name in ("history", "fields", "last_request"))
    restore(store, revision)
    proxy, path = start_on_store(retention_days=0), f"/sessions/{SESSION}"

    assert proxy.read(f"{path}/transcript")["messages"] == history[:-1]
    assert [row["trigger"] for row in proxy.read(f"{path}/compactions")["data"]] == ["auto", "manual"]
    views = [proxy.read(f"{path}/view", turn=row["id"]) for row in proxy.read(f"{path}/turns")["data"]]
    assert len(views) == len(history) // 2
    assert views[-1]["summary"] and views[-1]["messages"] == plain(last["messages"])

    agent = proxy.agent(**fields)
    agent.history = history
    agent.turn("Done.")
    [sent] = sim.turns
    assert extends(sent.messages, last["messages"]) and sent.body["tools"] == last["tools"]
    assert "recall_history" in flat(sent.messages[-2]) and len(sent.messages[-1]["content"]) == 2
    assert agent.session == SESSION and not agent.stages

    # Its carry-over may have an earlier shape, which must be built again and cut again.
    agent.history[0]["content"][0]["text"] += " It is noon."
    agent.say("Go on.")
    agent.work(8)
    assert flat(sim.turns[-1].messages).count("messages archived at") == 1
    agent.work(1, headers={"x-compact": "now"})
    assert agent.stages and flat(sim.turns[-1].messages).count("messages archived at") == 1
    assert set(sim.rejections) <= {"stale_thinking"}  # by the client's own change


@pytest.mark.parametrize("revision", MIGRATIONS)
def test_a_stored_format_is_searched_with_no_proxy_running(store, revision):
    restore(store, revision)
    at = flags(store)
    if store.url and revision != FORMAT:
        assert "must first be upgraded" in error("search", "build", *at)
        with store.open():
            pass
    found = [(hit["session"], hit["ref"]) for hit in report("search", "src/file_3.py", *at)["data"]]
    assert found == [(SESSION, "m4.0"), (SESSION, "m3.1")]


def test_the_first_formats_turns_get_dollars_where_the_price_is_known(store):
    restore(store, "0001")
    store.sql("UPDATE turns SET model = 'house-model' WHERE depth = 1")
    store.sql("UPDATE turns SET model = 'claude-haiku-5-5', history_tokens = 150000 WHERE depth = 3")
    store.sql("UPDATE turns SET cost = 1000000, direct_cost = 3000000")
    with store.open():
        unknown, long, *others = store.sql("SELECT cost_usd, direct_cost_usd FROM turns ORDER BY depth")
    price = model_named(MODEL).input_usd
    assert unknown == (None, None)
    assert long == pytest.approx((0.1, 1.5))  # only the history is over the size at which its prices rise
    assert others and all(each == pytest.approx((price, 3 * price)) for each in others)


COMMAND = "<command-message>review</command-message> <command-name>/review</command-name> "
TITLES = {
    f"{COMMAND}<command-args>the parser and": "/review the parser and",
    f"{COMMAND}<command-ar": "/review",
    f"{COMMAND}<command-args>12</comm": "/review 12",
    "<task-notification> <task-id>b7</task-id> <status>comp": "task id: b7 status: comp",
    "<system-reminder> It is late. </system-reminder> Fix it.": "Fix it.",
    "Why \x1b[31mred\x1b[": "Why red",
    "Is a < b, and why is <my-tag> empty": "Is a < b, and why is <my-tag> empty",
    "Make it a Vec<String": "Make it a Vec<String",
    "": "",
}


def test_titles_that_were_stored_raw_are_tidied_and_masked(store):
    restore(store, "0001")
    key = "sk-ant-api03-" + "Qx7" * 12
    for at, title in enumerate([*TITLES, f"Use {key}"]):
        blob = f"'\\x{at:02}'" if store.url else f"x'{at:02}'"
        store.sql(f"INSERT INTO sessions VALUES ({blob}, 'other', 's{at}', NULL, '{title}', 'm', {at}, {at})")
    with store.open():
        *titles, (with_key,) = store.sql("SELECT title FROM sessions WHERE tenant = 'other' ORDER BY created_at")
    assert [title for (title,) in titles] == list(TITLES.values())
    assert with_key.startswith("Use ") and key not in with_key


def test_hashes_that_erasing_on_a_full_disk_left_in_the_index_go(sqlite):
    restore(sqlite, "0005")
    sqlite.sql("INSERT INTO passage_words (rowid, words) VALUES (9999, 'fffffff')")
    sqlite.sql("INSERT INTO remembered VALUES ('stale_index', x'')")
    with sqlite.open():
        assert not sqlite.sql("SELECT rowid FROM passage_words WHERE passage_words MATCH 'fffffff'")


def revision_of(store):
    return store.sql("SELECT * FROM alembic_version")[0][0]


@pytest.mark.parametrize("words", [["sessions"], ["show", SESSION], ["delete", SESSION, "-y"]])
def test_a_command_upgrades_a_file_that_nobody_has_open_and_says_so(sqlite, words):
    restore(sqlite, "0001")
    done = cli(*words, *flags(sqlite))
    assert SESSION in done.stdout and "was upgraded from format 0001" in done.stderr
    assert revision_of(sqlite) == FORMAT


def test_a_command_does_not_upgrade_a_store_that_an_older_proxy_may_be_using(store):
    restore(store, "0001")
    with store.connect() as older_proxy:
        older_proxy.execute("SELECT * FROM sessions").fetchall()
        assert "must first be upgraded by `serve` or `run`" in error("sessions", *flags(store))
    assert revision_of(store) == "0001"


def test_turns_from_before_drift_was_followed_become_one_part(store, start_on_store):
    """Their openings differ, so nothing links them but their lengths."""
    restore(store, "0001")
    store.sql("UPDATE pieces SET parent = NULL WHERE id IN (SELECT link FROM turns WHERE depth > 3)")
    session = start_on_store(retention_days=0).read(f"/sessions/{SESSION}")
    assert [part["turns"] for part in session["parts"]] == [session["turns"]]


def test_a_tangled_store_reads_as_it_did(store, start_on_store):
    restore(store, "0002", "0002-tangled")
    proxy = start_on_store(retention_days=0)
    for session, was in json.loads(unpacked("0002-tangled", "json"))["read"].items():
        path = f"/sessions/{session}"

        def hashed(route, path=path, **query):
            return hashlib.sha256(proxy.get(f"{path}/{route}", **query).content).hexdigest()[:16]

        detail = proxy.read(path)
        assert [{name: part[name] for name in part if name != "users"} for part in detail["parts"]] == was["parts"]
        for now, then in zip(detail["branches"], was["branches"], strict=True):
            # A side request no longer counts a turn that came after it, and that only has the same start.
            assert now == then | {"turns": then["turns"] - then["side"]}
        assert hashed("transcript", format="jsonl") == was["story"]
        assert {id: [hashed("transcript", branch=id), hashed("view", turn=id)] for id in was["turns"]} == was["turns"]
    assert [each["title"] for each in proxy.read("/sessions", user="alice")["data"]] == ["The order of alice."]


@pytest.mark.parametrize("session", ["window", "notes", "chat"])
def test_a_conversation_that_drifts_across_the_upgrade_keeps_its_session_and_cut(store, start_on_store, sim, session):
    restore(store, "0002", "0002-tangled")
    agent = start_on_store(retention_days=0, budget_tokens=50_000).agent()
    agent.body = lambda: json.loads(unpacked("0002-tangled", "json"))["next"][session]
    agent.turn("Done.")
    [sent] = sim.requests
    assert (agent.session, agent.stages) == (session, "") and "# Summary up to" in flat(sent.messages)
