"""What a session's routes say about its conversation: branches, transcript, turns and views."""

import json

import pytest

from proxy.simulator import Refusal, call, text, user
from tests.support import flat

CLAUDE_CODE = {"x-claude-code-session-id": "cc"}


def branches(proxy, session):
    return proxy.read(f"/sessions/{session}")["branches"]


def transcript(proxy, session, **query):
    return proxy.read(f"/sessions/{session}/transcript", **query)["messages"]


def unmarked(value):
    return json.loads(
        json.dumps(value), object_hook=lambda fields: {k: v for k, v in fields.items() if k != "cache_control"}
    )


def fork(agent, length):
    other = agent.proxy.agent()
    other.history = agent.history[:length]
    return other


def test_the_transcript_is_whole_after_compactions(proxy):
    agent = proxy.agent()
    agent.work_until_compacted()
    agent.turn("All done.")

    answer = proxy.read(f"/sessions/{agent.session}/transcript")
    assert answer == {name: agent.fields[name] for name in ("model", "system", "tools")} | {"messages": agent.history}
    assert transcript(proxy, agent.session, start=5) == agent.history[5:]
    assert transcript(proxy, agent.session, branch=2) == agent.history[:4]


def test_transcript_formats(proxy):
    agent = proxy.agent("Two\nlines, 한글 and ```a fence```")
    agent.turn([call("read", path="a.py")])
    path = f"/sessions/{agent.session}/transcript"

    lines, page = proxy.get(path, format="jsonl"), proxy.get(path, format="markdown")

    assert [json.loads(line) for line in lines.text.splitlines()] == agent.history
    assert page.headers["content-type"] == "text/markdown; charset=utf-8"
    assert "## m0 user\n\nm0.0 text\n\n````\nTwo\nlines, 한글 and ```a fence```\n````" in page.text
    assert "m1.0 call to read\n\n```\npath: a.py\n```" in page.text
    assert proxy.get(path, format="markdown", start=1).text.startswith("## m1 assistant")
    assert json.loads(proxy.get(path, format="jsonl", start=1).text) == agent.history[1]


def test_a_ref_gives_the_original_of_what_was_archived(proxy):
    agent = proxy.agent()
    agent.work_until_compacted()
    at = proxy.read(f"/sessions/{agent.session}/view")["states"].index("archived")

    assert proxy.read(f"/sessions/{agent.session}/refs/m{at}") == {"ref": f"m{at}", **agent.history[at]}
    assert proxy.read(f"/sessions/{agent.session}/refs/m3.1")["content"] == [agent.history[3]["content"][1]]


def test_a_rewind_becomes_the_main_line_once_it_is_as_long(proxy):
    agent = proxy.agent()
    agent.work(3)
    agent.turn("First way.")
    rewound = fork(agent, 2)
    rewound.answer("Something else.")
    rewound.work(1)

    main, other = branches(proxy, agent.session)
    assert (main["main"], main["own_turns"], main["messages"]) == (True, [1, 2, 3, 4], 8)
    assert (other["main"], other["own_turns"], other["turns"]) == (False, [5], 2)
    assert transcript(proxy, agent.session) == agent.history
    assert transcript(proxy, agent.session, branch=other["id"]) == rewound.history[:-1]
    assert proxy.read(f"/sessions/{agent.session}/refs/m2", branch=5)["content"][0]["content"] == "Something else."
    assert [row["turn"] for row in proxy.read(f"/sessions/{agent.session}/turns", branch=5)["data"]] == [1, 5]

    rewound.work(1)
    rewound.turn("Second way.")
    assert transcript(proxy, agent.session) == rewound.history


def test_a_retry_is_no_branch(proxy, sim):
    agent = proxy.agent()
    agent.work(1)
    sim.script("A reply that was lost.", Refusal(529, "Overloaded"))
    agent.send()
    agent.send()
    agent.turn("The reply that arrived.")

    assert [branch["own_turns"] for branch in branches(proxy, agent.session)] == [[1, 2, 3, 4]]
    assert transcript(proxy, agent.session) == agent.history
    assert [row["status"] for row in proxy.read(f"/sessions/{agent.session}/turns")["data"]] == [200, 200, 529, 200]


def test_three_histories_under_one_id_stay_apart(proxy):
    headers, agents = {"x-compact-session": "one"}, [proxy.agent(f"Task {number}.") for number in range(3)]
    for agent in [*agents, *agents, agents[1]]:
        agent.work(1, headers=headers)

    found = [transcript(proxy, "one", branch=branch["id"]) for branch in branches(proxy, "one")]
    assert found == [agents[number].history[:-1] for number in (1, 2, 0)]


@pytest.mark.parametrize("hint", [{}, {"x-claude-code-request-class": "auxiliary"}])
def test_a_side_request_never_takes_the_main_line(proxy, hint):
    agent = proxy.agent()
    agent.work(2, headers=CLAUDE_CODE)
    agent.turn("Done.", headers=CLAUDE_CODE)
    side = fork(agent, None)
    side.marks = False
    side.history[-1] = {"role": "assistant", "content": [text("Done.", cache_control={"type": "ephemeral"})]}
    side.history.append(user("Suggest what the user might type next."))
    side.turn("run the tests", headers=CLAUDE_CODE | hint)

    assert transcript(proxy, "cc") == agent.history
    assert [(each["side"], each["own_turns"]) for each in branches(proxy, "cc")] == [(False, [1, 2, 3]), (True, [4])]


def test_subagents_are_sessions_under_their_parent(proxy):
    proxy.agent("Lead.").turn("Done.", headers=CLAUDE_CODE)
    proxy.agent("Help.").turn("Done.", headers=CLAUDE_CODE | {"x-claude-code-agent-id": "a"})
    deeper = {"x-claude-code-agent-id": "b", "x-claude-code-parent-agent-id": "a"}
    proxy.agent("Help more.").turn("Done.", headers=CLAUDE_CODE | deeper)

    found = [(each["id"], each["parent"], each["title"], each["turns"]) for each in proxy.read("/sessions")["data"]]
    assert found == [("cc.b", "cc.a", "Help more.", 1), ("cc.a", "cc", "Help.", 1), ("cc", None, "Lead.", 1)]


def test_a_session_is_not_named_after_a_request_for_its_title(proxy):
    asking = proxy.agent("Write a title for this session.", tools=None)
    asking.fields["model"] = "claude-haiku-4-5"
    asking.fields["thinking"] = None
    asking.turn("A title", headers=CLAUDE_CODE)
    agent = proxy.agent("Fix the build.")
    agent.work(2, headers=CLAUDE_CODE)

    [session] = proxy.read("/sessions")["data"]
    assert (session["title"], session["model"]) == ("Fix the build.", agent.fields["model"])


def test_every_view_is_what_upstream_got_in_its_last_round(proxy, sim):
    agent = proxy.agent()
    agent.work_until_compacted()
    agent.turn([call("recall_history", ref="m4")], [call("read", path="a.py")])
    agent.answer("a")
    agent.turn([call("recall_history", query="file_5"), call("read", path="b.py")])
    agent.answer("b")
    agent.work(2)
    agent.work(2, headers={"x-compact": "now"})
    got = {request.request_id: request.body for request in sim.turns}

    turns = proxy.read(f"/sessions/{agent.session}/turns")["data"]
    assert sum(turn["hidden_rounds"] for turn in turns) == 2
    for turn in turns:
        view, sent = proxy.read(f"/sessions/{agent.session}/view", turn=turn["turn"]), got[turn["request_id"]]
        assert view["messages"] == unmarked(sent["messages"])
        assert (view["system"], view["tools"], view["turn_id"]) == (sent["system"], sent["tools"], turn["id"])
        assert (len(view["sources"]), len(view["states"])) == (len(sent["messages"]), turn["messages"])
    assert "(simulated summary)" in view["summary"]
    assert "recall_history" not in flat(transcript(proxy, agent.session))


def test_states_say_what_became_of_each_result(proxy, sim):
    agent = proxy.agent()
    agent.work_until_compacted()
    agent.turn([call("read", path="huge.log")])
    agent.answer("x " * 150_000)
    agent.turn("That is long.")

    states = proxy.read(f"/sessions/{agent.session}/view")["states"]
    blocks = [block for message in unmarked(sim.turns[-1].messages) for block in message["content"]]
    sent = {block["tool_use_id"]: block for block in blocks if block["type"] == "tool_result"}
    for at in range(2, len(states), 2):
        [original] = agent.history[at]["content"]
        seen = sent.get(original["tool_use_id"])
        assert states[at] == ("archived" if seen is None else "kept" if seen == original else "stubbed")
    assert set(states) == {"kept", "stubbed", "archived"}


def test_turns_and_compactions_match_the_responses(proxy):
    agent = proxy.agent()
    agent.work_until_compacted()

    turns = proxy.read(f"/sessions/{agent.session}/turns")["data"]
    [compaction] = proxy.read(f"/sessions/{agent.session}/compactions")["data"]

    assert [turn["request_id"] for turn in turns] == [response.headers["request-id"] for response in agent.responses]
    assert [turn["messages"] for turn in turns] == list(range(1, len(agent.history) - 1, 2))
    assert proxy.read(f"/sessions/{agent.session}/turns", start=3)["data"] == turns[3:]
    last = turns[-1]
    assert last["view_tokens"] == sum(last["usage"].values()) - last["usage"]["output"] < last["history_tokens"]
    assert compaction["stages"] == last["stages"] == agent.stages.split(",")
    assert (compaction["turn_id"], compaction["checkpoint"]) == (last["id"], last["checkpoint"])
    assert compaction["trigger"] == "auto"
    assert compaction["post_tokens"] < 8_000 < compaction["pre_tokens"]


def test_a_shadow_session_has_both_views(start):
    proxy = start(shadow=True)
    agent = proxy.agent()
    agent.work(30)
    path = f"/sessions/{agent.session}"

    last = proxy.read(f"{path}/turns")["data"][-1]
    assert last["shadow_tokens"] < last["view_tokens"]
    assert proxy.read(f"{path}/view")["messages"] == agent.history[:-2]
    assert "messages archived at" in flat(proxy.read(f"{path}/view", shadow=True)["messages"])
    assert {row["shadow"] for row in proxy.read(f"{path}/compactions")["data"]} == {True}
