"""A session in parts, as the routes and `show` tell it."""

import json

import pytest

from proxy.simulator import Refusal, call, text, user
from tests.cli.support import cli, error, report
from tests.support import flat

ONE = {"x-claude-code-session-id": "one"}
SIDE = ONE | {"x-claude-code-request-class": "compaction"}
PATH = "/sessions/one"


@pytest.fixture(autouse=True)
def data_dir(clean_environment, monkeypatch, tmp_path):
    monkeypatch.setenv("COMPACT_PROXY_DATA_DIR", str(tmp_path / "data"))


async def conversation(app, opening, turns, **fields):
    agent = app.agent(opening, thinking=None, **fields)
    await go_on(agent, turns, opening)
    return agent


async def go_on(agent, turns, label):
    for number in range(turns):
        if agent.history[-1]["role"] == "assistant":
            agent.answer(f"result {number} of {label}")
        await agent.turn([call("read", path=f"{label} {number}")], headers=ONE)


def copy_of(agent, history):
    other = agent.proxy.agent(thinking=None)
    other.history = list(history)
    return other


async def lines(app, **query):
    answer = (await app.get(f"{PATH}/transcript", format="jsonl", **query)).raise_for_status()
    return [json.loads(line) for line in answer.text.splitlines()]


async def spans(app):
    return [(part["first_turn"], part["last_turn"]) for part in (await app.read(PATH))["parts"]]


@pytest.fixture
async def two_parts(start):
    app = await start()
    return app, await conversation(app, "Old work.", 6), await conversation(app, "A summary.", 4)


@pytest.fixture
async def app(start):
    return await start()


async def test_the_downloads_hold_both_parts(two_parts):
    app, old, new = two_parts

    assert await spans(app) == [(1, 6), (7, 10)]
    assert await lines(app) == old.history + new.history
    assert await lines(app, start=13) == new.history[1:]
    assert await lines(app, part=2) == new.history
    page = (await app.get(f"{PATH}/transcript", format="markdown")).text
    marks = ["# Part 1 of 2", "result 5 of Old work.", "# Part 2 of 2", "result 3 of A summary."]
    assert [page.index(mark) for mark in marks] == sorted(page.index(mark) for mark in marks)
    whole = await app.read(f"{PATH}/transcript")
    assert whole["messages"] == new.history
    assert [part["messages"] for part in whole["parts"]] == [old.history, new.history]


async def test_a_part_is_addressed_by_its_number(two_parts):
    app, old, new = two_parts

    assert await app.read(f"{PATH}/refs/p2:m2") == {"ref": "p2:m2", **new.history[2]}
    assert (await app.read(f"{PATH}/refs/m2", part=1))["content"] == old.history[2]["content"]
    assert (await app.read(f"{PATH}/refs/m2", part=2))["content"] == new.history[2]["content"]
    assert (await app.read(f"{PATH}/view", part=2))["messages"] == new.history[:-1]
    assert [row["turn"] for row in (await app.read(f"{PATH}/turns", part=2))["data"]] == [7, 8, 9, 10]
    assert [(each["main"], each["part"]) for each in (await app.read(PATH))["branches"]] == [(True, 1), (False, 2)]


async def test_the_default_is_the_latest_part_though_it_is_the_shorter(two_parts):
    app, _, new = two_parts

    assert (await app.read(f"{PATH}/refs/m2"))["content"] == new.history[2]["content"]
    assert (await app.read(f"{PATH}/view"))["messages"] == new.history[:-1]
    assert (await app.read(f"{PATH}/transcript", start=6))["messages"] == new.history[6:]


async def test_show_takes_a_range(two_parts):
    _, old, new = two_parts

    assert cli("show", "--ref", "m0-m1").stdout.startswith("m0.0 text\nA summary.\n\nm1.0 ")
    assert [each["content"] for each in report("show", "--ref", "m6–m99")["data"]] == [
        message["content"] for message in new.history[6:]
    ]
    assert report("show", "--ref", "p1:m2-m2") == {"data": [{"ref": "p1:m2", **old.history[2]}]}
    assert "runs from m0 to m7" in error("show", "--ref", "m8-m9")


async def test_show_tells_both_parts(two_parts):
    _, old, new = two_parts

    shown = cli("show").stdout
    assert "Parts        1 (turns 1–6), 2 (turns 7–10)" in shown and "Branches" not in shown
    assert shown.index("p1:m11 assistant") < shown.index("Part 2 of 2") < shown.index("p2:m7 assistant")
    assert [part["messages"] for part in report("show")["parts"]] == [old.history, new.history]
    assert len(cli("show", "--format", "jsonl").stdout.splitlines()) == 20
    assert "Old work." not in cli("show", "--part", 2).stdout
    assert cli("show", "--ref", "m2").stdout == "result 1 of A summary.\n"
    assert cli("show", "--ref", "p1:m2.0").stdout == "result 1 of Old work.\n"
    assert "p1:m0 is in the first" in error("show", "--ref", "m11")
    assert report("show", "--view")["messages"] == new.history[:-1]


async def test_an_export_of_parts_can_be_replayed(two_parts, tmp_path):
    for format in "json", "jsonl":
        (export := tmp_path / f"export.{format}").write_text(cli("show", "--format", format).stdout)
        assert report("replay", export)["results"][0]["total"]["turns"] == 10


@pytest.mark.parametrize("marked", [SIDE, ONE], ids=["as a side request", "unmarked"])
async def test_requests_for_titles_and_summaries_are_no_parts(app, marked):
    await app.agent("Write a title.", tools=None).turn("A title", headers=ONE)
    old = await conversation(app, "Old work.", 4)
    asking = copy_of(old, old.history[:5])
    asking.history[-1] = user(*asking.history[-1]["content"], text("Summarise this."))
    await asking.turn("A summary.", headers=marked)
    await app.agent("Summarise this transcript.", tools=None).turn("A summary.", headers=ONE)
    new = await conversation(app, "A summary.", 1)

    assert await lines(app) == old.history + new.history


async def test_a_first_request_that_failed_is_no_part(app, sim):
    sim.script(Refusal(529, "Overloaded"))
    await app.agent("A first try.").send(ONE)
    agent = await conversation(app, "Another wording.", 2)
    assert await lines(app) == agent.history


async def test_after_a_rewind_the_story_is_the_newest_line(app):
    agent = await conversation(app, "Work.", 5)
    rewound = copy_of(agent, agent.history[:2])
    await go_on(rewound, 2, "the other way")

    assert await spans(app) == [(1, 7)]
    assert await lines(app) == rewound.history
    whole = await app.read(f"{PATH}/transcript")
    assert (whole["messages"], whole["parts"][0]["messages"]) == (agent.history, rewound.history)
    assert "(10 messages)" in cli("show").stdout

    new = await conversation(app, "A summary.", 1)
    assert await lines(app) == rewound.history + new.history


async def test_rounds_that_the_client_keeps_are_told_once(app):
    old = await conversation(app, "Old work.", 6)
    new = copy_of(old, [user("Here is what went before, in brief."), *old.history[-3:]])
    await go_on(new, 2, "new")

    assert await spans(app) == [(1, 6), (7, 8)]
    assert await lines(app) == [*old.history, new.history[0], *new.history[4:]]
    page = (await app.get(f"{PATH}/transcript", format="markdown")).text
    assert (page.count("result 5 of Old work."), page.count("result 1 of new"), page.count("in brief")) == (1, 1, 1)


async def test_a_history_that_drifts_is_one_part(app):
    agent = await conversation(app, "It is 10:00. Do the work.", 3)
    for minute in range(1, 5):
        agent.history = [user(f"It is 10:0{minute}. Do the work."), *agent.history[-3:]]
        await go_on(agent, 1, f"minute {minute}")

    assert await spans(app) == [(1, 7)]
    assert len(await lines(app)) == 14
    assert "parts" not in await app.read(f"{PATH}/transcript")


async def test_a_session_that_was_not_archived_has_its_figures(start):
    app = await start(archive=False)
    await conversation(app, "Secret work.", 4)

    session = await app.read(PATH)
    assert (session["archived"], len(session["branches"]), await spans(app)) == (False, 1, [(1, 4)])
    for route in ("transcript", "view", "refs/m0"):
        answer = await app.get(f"{PATH}/{route}")
        assert answer.status_code == 404 and "--no-archive" in answer.text
    assert "(not archived)" in cli("sessions").stdout
    assert "Turns        4" in cli("show").stdout and "was not archived" in cli("show").stdout
    assert "Secret" not in flat(report("show"))


async def test_a_session_that_was_archived_at_first_reads_up_to_there(start):
    agent = await conversation(await start(), "Work.", 3)
    archived, agent.proxy = list(agent.history), await start(archive=False)
    await go_on(agent, 2, "secret")

    assert await lines(agent.proxy) == archived
    assert [row["archived"] for row in (await agent.proxy.read(f"{PATH}/turns"))["data"]] == [True] * 3 + [False] * 2
    assert (await agent.proxy.get(f"{PATH}/view", turn=5)).status_code == 404


async def test_a_message_inserted_after_the_client_s_own_compaction_is_told(app):
    agent = await conversation(app, "Old work.", 5)
    agent.history[:-1] = [user("Here is what went before, in brief.")]
    await go_on(agent, 1, "new")
    agent.history[1:1] = [{"role": "assistant", "content": [text("Noted.")]}, user("Go on.")]
    await go_on(agent, 1, "later")

    assert await spans(app) == [(1, 5), (6, 7)]
    assert (await app.read(f"{PATH}/transcript"))["messages"] == agent.history
