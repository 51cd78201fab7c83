import gzip
import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from proxy.cli.replay.files import read
from proxy.cli.terminal import Failure
from proxy.simulator import Api, assistant, call, result, text, thinking, user

A, B = call("Read", id="a"), call("Bash", id="b")
MESSAGES = [user("Héllo\u2028there"), assistant(A), user(result(A)), assistant("Done")]


def line(uuid, parent, message, reply=None, second=0, **fields):
    return {
        "type": message["role"],
        "uuid": uuid,
        "parentUuid": parent,
        "timestamp": f"2026-01-01T00:00:{second:02}.000Z",
        "message": message | ({"id": reply, "model": "claude-test"} if reply else {}),
        **fields,
    }


def jsonl(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values).encode()


LOG = [
    {"type": "permission-mode"},
    line("1", None, {"role": "user", "content": MESSAGES[0]["content"][0]["text"]}, second=1),
    {"type": "attachment", "uuid": "2", "parentUuid": "1", "attachment": {"type": "skill_listing"}},
    line("3", "2", MESSAGES[1], "r1", second=3),
    line("4", "3", MESSAGES[2], second=4),
    line("5", "4", MESSAGES[3], "r2", second=9),
]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("conversations") / "chat.jsonl.gz"

    def load(data):
        path.write_bytes(data)
        return read(path)

    return load


@pytest.mark.parametrize(
    "dress",
    [bytes, gzip.compress, lambda data: b"\xef\xbb\xbf" + data, lambda data: data.replace(b"\n", b"\r\n\r\n")],
    ids=["plain", "gzip", "bom", "crlf and blank lines"],
)
@pytest.mark.parametrize(
    "data",
    [jsonl(LOG), jsonl(MESSAGES), json.dumps({"messages": MESSAGES}, indent=1).encode(), jsonl([MESSAGES])],
    ids=["log", "lines", "export", "list"],
)
def test_every_form_gives_the_same_history(load, data, dress):
    [found] = load(dress(data))
    assert (found.name, found.messages) == ("chat", MESSAGES)
    assert [tool["name"] for tool in found.tools] == ["Read"]


def test_a_request_keeps_its_settings_and_loses_its_markers(load):
    marker = {"cache_control": {"type": "ephemeral"}}
    effort = {"role": "system", "content": [], "output_config": {"effort": "low"}}
    request = {"model": "m", "system": "Rules", "tools": [{"name": "t"} | marker], "times": [5, 7.5]}
    [found] = load(jsonl([request | {"messages": [user(text("Hi", **marker)), effort]}]))
    assert (found.model, found.system, found.tools) == ("m", [text("Rules")], [{"name": "t"}])
    assert (found.messages, found.times) == ([user("Hi"), effort], [0, 2.5])


def test_a_log_gives_its_model_and_times(load):
    [found] = load(jsonl(LOG))
    assert (found.said[1].model, found.times) == ("claude-test", [0, 2, 3, 8])


def test_a_last_line_may_be_cut_anywhere(load):
    last = jsonl([line("6", "5", user("한글"))])
    for length in range(len(last) - 1):
        assert load(jsonl(LOG) + last[:length])[0].messages == MESSAGES


def test_a_log_that_has_lost_its_start_keeps_its_replies(load):
    [found] = load(jsonl(LOG[3:]))
    assert found.messages == [user("(its start is missing)"), *MESSAGES[1:]]


def test_half_a_surrogate_pair_is_replaced(load):
    [found] = load(json.dumps(user("😀 \ud83d \\ud83d")).encode())
    assert found.messages == [user("😀 \ufffd \\ud83d")]


@pytest.mark.parametrize("second_call_follows", ["3", "4"], ids=["forked", "interleaved"])
def test_a_split_reply_is_joined_with_all_its_results(load, second_call_follows):
    log = [
        line("1", None, user("Hi")),
        line("2", "1", assistant(thinking()), "r1"),
        line("3", "2", assistant(A), "r1"),
        line("4", "3", user(result(A))),
        line("5", second_call_follows, assistant(B), "r1"),
        line("6", "5", user(result(B))),
        line("7", "6", user("A skill's text"), isMeta=True),
        {"uuid": "8", "parentUuid": "7", "attachment": {"type": "queued_command", "prompt": "Hurry"}},
    ]
    assert load(jsonl(log))[0].messages == [
        user("Hi"),
        assistant(thinking(), A, B),
        user(result(A), result(B), "A skill's text", "Hurry"),
    ]


def test_a_rewound_branch_is_left_out(load):
    log = [*LOG, line("6", "5", user("No")), line("7", "6", assistant("Oh"), "r3"), line("8", "5", user("Yes"))]
    assert load(jsonl(log))[0].messages == [*MESSAGES, user("Yes")]


@pytest.mark.parametrize("before", ["5", "not logged"])
def test_the_history_runs_on_through_a_compaction(load, before):
    boundary = {"type": "system", "uuid": "6", "parentUuid": None, "logicalParentUuid": before}
    log = [*LOG, boundary, line("7", "6", user("Summary"), isCompactSummary=True), LOG[-1], line("8", "7", user("On"))]
    assert load(jsonl(log))[0].messages == [*MESSAGES, user("On")]


def test_a_log_that_opens_with_the_client_s_summary_is_played_from_it(load):
    log = [line("1", None, user("Summary"), isCompactSummary=True), line("2", "1", assistant("On it"), "r1")]
    assert [part.messages for part in load(jsonl(log))[0].parts] == [[user("Summary"), assistant("On it")]]


def test_a_subagent_is_a_conversation_of_its_own(load):
    side = [line("s1", None, user("Look"), isSidechain=True), line("s2", "s1", assistant("Seen"), isSidechain=True)]
    main, subagent = load(jsonl([*LOG[:4], side[0], *LOG[4:], side[1]]))
    assert main.messages == MESSAGES
    assert (subagent.name, subagent.messages) == ("chat (subagent 1)", [user("Look"), assistant("Seen")])
    assert [found.messages for found in load(jsonl(side))] == [subagent.messages]


def test_an_interrupted_reply_is_a_turn_and_an_error_notice_is_none(load):
    log = [
        line("1", None, user("Hi")),
        line("2", "1", assistant(thinking(), " ", A), "r1"),
        line("3", "2", assistant("API Error") | {"model": "<synthetic>"}),
        line("4", "3", user("Again")),
    ]
    assert load(jsonl(log))[0].messages == [user("Hi"), assistant(thinking(), "Read {}"), user("Again")]


@pytest.mark.parametrize(
    ("recorded", "played"),
    [
        ([assistant(A), user("Saved.")], [assistant("Read {}"), user("Saved.")]),
        ([assistant(A, B), user("And", result(B))], [assistant("Read {}", B), user(result(B), "And")]),
        ([assistant("Reading"), user(result(A, "Late"))], [assistant("Reading"), user("Late")]),
        (
            [assistant(A), user(result(A)), assistant(A), user(result(A, "Again"))],
            [assistant(A), user(result(A)), assistant("Read {}"), user("Again")],
        ),
        ([assistant(thinking()), user(" ")], [assistant(thinking(), "(no content)"), user("(no content)")]),
    ],
    ids=["answered in text", "one of two answered", "a result with no call", "an id used twice", "nothing said"],
)
def test_what_the_api_would_refuse_becomes_text_and_no_turn_is_lost(load, recorded, played):
    [found] = load(jsonl([user("Hi"), *recorded, assistant("Done")]))
    assert found.messages == [user("Hi"), *played, assistant("Done")]


def test_what_precedes_the_first_prompt_is_kept(load):
    [found] = load(jsonl([{"role": "system", "content": "Rules"}, *MESSAGES[1:]]))
    assert (found.system, found.messages) == ([text("Rules")], [user("(its start is missing)"), *MESSAGES[1:]])


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b" \n", "empty"),
        (b"# Notes\nSome text\n", "not JSON or JSON Lines"),
        (b'{"messages": [', "not JSON or JSON Lines"),
        (b"\x89PNG\r\n", "in UTF-8"),
        ("{}".encode("utf-16"), "in UTF-8"),
        (gzip.compress(jsonl(LOG), mtime=0)[:-20], "damaged gzip"),
        (b'{"name": "package"}', "not a conversation"),
        (b'{"messages": []}', "no conversation"),
        (b'{"messages": [{"role": "tool", "content": "x"}]}', r"messages\[0\].role"),
        (jsonl([{"messages": MESSAGES, "times": [1]}]), "1 times for 4 messages"),
        (jsonl([user("Hi"), assistant("On it") | {"tool_calls": [{"id": "a"}]}]), 'calls are in "tool_calls"'),
        (jsonl([user({"type": "text"})]), 'a text block has no "text"'),
        (jsonl(LOG[:2]) + b'{"uuid": 3}\n' + jsonl(LOG[2:]), "line 3"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_the_reason(load, data, reason):
    with pytest.raises(Failure, match=reason):
        load(data)


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(
    st.sampled_from([jsonl(LOG), jsonl([{"messages": MESSAGES}])]), st.integers(0, 999), st.integers(0, 9), st.binary()
)
def test_damage_gives_a_conversation_or_a_reason(load, data, at, length, noise):
    try:
        assert load(data[:at] + noise + data[at + length :])[0].messages[0]["role"] == "user"
    except Failure as error:
        assert str(error)


SAID = [user("Hi"), user(" "), user(result(A)), user("Hi", result(B)), *map(assistant, [A, B, "OK", thinking()])]


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(SAID), st.integers(0, 3), st.sampled_from([None, "r1", "r2"])), max_size=12))
def test_any_tree_of_lines_gives_a_history_that_the_api_accepts(load, steps):
    log = [line(str(at), str(at - back), said, reply) for at, (said, back, reply) in enumerate(steps)]
    [found] = load(jsonl([*log, line("end", str(len(log) - 1), user("End"))]))
    assert Api(binds_thinking=False).count(json.dumps({"model": "m", "messages": found.messages}).encode()) > 0
