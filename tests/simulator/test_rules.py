import pytest

from proxy.simulator import Api, assistant, call, result, text, thinking, user
from tests.simulator.support import FALLBACK, HOUR, MARKER, READ, png, refusal, request

HI, OK = user("Hi"), assistant("OK")
A, B = call("read"), call("read")
SYSTEM = {"role": "system", "content": "Be brief."}
FETCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_fetch", "input": {}}
FETCHED = {"type": "web_fetch_tool_result", "tool_use_id": "srv_1", "content": {}}
WAIT = {"type": "wait_20261101", "name": "wait"}
RUNNING = result(A, status="running")
FOUND = result(A, [{"type": "tool_reference", "tool_name": "read"}])
SIGNED = {"type": "compaction", "content": "So far.", "signature": "s"}
MANUAL = {"type": "enabled", "budget_tokens": 1024}
SHORT, LONG = text("a", cache_control=MARKER), text("a", cache_control=HOUR)
CODE = {"type": "server_tool_use", "id": "srv_2", "name": "code_execution", "input": {}}
RAN = {"type": "code_execution_tool_result", "tool_use_id": "srv_2", "content": {}}
SCRIPT = assistant(CODE, A | {"caller": {"type": "code_execution_20260120", "tool_id": "srv_2"}})
DIRECT = assistant(A | {"caller": {"type": "direct"}})
BUDGET = {"task_budget": {"type": "tokens", "total": 90_000}}
SPENT = {"task_budget": BUDGET["task_budget"] | {"remaining": 0}}
SUMMARIZE = {"type": "summarize"}
CONNECTOR = {"type": "connector_text", "connector_text": "Next."}

# The kind of rejection, a request that earns it, and its nearest valid twin.
CASES = [
    ("shape", b"{", request(HI)),
    ("shape", request(), request(HI)),
    ("shape", request(HI, max_tokens=None), request(HI, max_tokens=0)),
    ("shape", request(user({"type": "text"})), request(user({"type": "novel"}))),
    ("shape", request(HI | {"ref": "m0"}), request(HI, novel=True)),
    ("first_message", request(OK, HI), request(assistant(SIGNED), HI)),
    ("first_message", request(SYSTEM, HI), request(HI, SYSTEM)),
    ("blank_text", request(user("")), request(user("."))),
    ("blank_text", request(user(" \n")), request(user(" .\n"))),
    (
        "blank_text",
        request(HI, assistant(A), user(result(A, [text("")]))),
        request(HI, assistant(A), user(result(A, ""))),
    ),
    ("empty_message", request(HI, assistant(), HI), request(HI, assistant())),
    (
        "empty_message",
        request(HI, {"role": "system", "content": []}),
        request(HI, {"role": "system", "content": [], "output_config": {"effort": "low"}}),
    ),
    ("prefill", request(HI, OK), request(HI, assistant(FETCH))),
    ("block_role", request(user(A)), request(HI, assistant(A), user(result(A)))),
    (
        "unanswered_call",
        request(HI, assistant(A, B), user(result(A))),
        request(HI, assistant(A, B), user(result(B)), user(result(A))),
    ),
    (
        "unanswered_call",
        request(HI, assistant(A), user("Hi", result(A))),
        request(HI, assistant(A), user(result(A), "Hi")),
    ),
    ("orphan_result", request(HI, OK, user(result(A))), request(user(result(A)), thread={"type": "continue"})),
    (
        "orphan_result",
        request(HI, assistant(A), user(result(A)), OK, user(result(A)), tools=[WAIT]),
        request(HI, assistant(A), user(RUNNING), OK, user(result(A)), tools=[WAIT]),
    ),
    ("orphan_result", request(HI, assistant(FETCHED), HI), request(HI, assistant(FETCH, FETCHED), HI)),
    ("async_result", request(HI, assistant(A), user(RUNNING)), request(HI, assistant(A), user(RUNNING), tools=[WAIT])),
    (
        "duplicate_id",
        request(HI, assistant(A), user(result(A)), assistant(A), user(result(A))),
        request(HI, assistant(A), user(result(A)), assistant(B), user(result(B))),
    ),
    (
        "pending_server_call",
        request(HI, assistant(FETCH, A), user(result(A), "Hi")),
        request(HI, assistant(FETCH, A), user(result(A)), assistant(FETCHED, "OK"), HI),
    ),
    ("system_placement", request(HI, SYSTEM, HI), request(HI, SYSTEM, OK, HI)),
    ("system_placement", request(HI, OK, SYSTEM), request(HI, assistant(FETCH, FETCHED), SYSTEM)),
    ("tool_reference", request(HI, assistant(A), user(FOUND)), request(HI, assistant(A), user(FOUND), tools=[READ])),
    ("duplicate_tool", request(HI, tools=[READ, READ]), request(HI, tools=[READ, WAIT])),
    (
        "forced_tool",
        request(HI, tools=[READ], tool_choice={"type": "any"}, model="claude-opus-5-5"),
        request(HI, tools=[READ], tool_choice={"type": "any"}, model="claude-opus-4-6"),
    ),
    ("trailing_thinking", request(HI, assistant("OK", thinking()), HI), request(HI, assistant(thinking(), "OK"), HI)),
    (
        "thinking_missing",
        request(HI, assistant(A), user(result(A)), assistant(thinking(), B), user(result(B)), thinking=MANUAL),
        request(HI, OK, HI, assistant(thinking(), A), user(result(A)), assistant(B), user(result(B)), thinking=MANUAL),
    ),
    ("cache_marker", request(user(*[SHORT] * 4), system=[SHORT]), request(user(*[SHORT] * 3), system=[SHORT])),
    (
        "cache_marker",
        request(user(*[SHORT] * 4), cache_control=MARKER),
        request(user(*[SHORT] * 3), cache_control=MARKER),
    ),
    ("cache_marker", request(user(LONG), cache_control=MARKER), request(user(LONG), cache_control=HOUR)),
    ("cache_marker", request(user(SHORT, LONG)), request(user(LONG, SHORT))),
    (
        "cache_marker",
        request(HI, assistant(thinking() | {"cache_control": MARKER}, "OK"), HI),
        request(HI, assistant(thinking(), SHORT), HI),
    ),
    (
        "cache_marker",
        request(HI, assistant(A), user(result(A, [SHORT], cache_control=MARKER))),
        request(HI, assistant(A), user(result(A, [SHORT]))),
    ),
    (
        "cache_marker",
        request(HI, tools=[READ | {"cache_control": MARKER, "defer_loading": True}]),
        request(HI, tools=[READ | {"cache_control": MARKER}]),
    ),
    ("compaction", request(HI, assistant(SIGNED), HI), request(HI, assistant(SIGNED | {"signature": None}), HI)),
    ("compaction", request(assistant(SIGNED, SIGNED), HI), request(assistant(SIGNED), HI)),
    ("container", request(HI, SCRIPT, user(result(A))), request(HI, SCRIPT, user(result(A)), container="c")),
    (
        "container",
        request(HI, SCRIPT, user(result(A)), container={"skills": []}),
        request(HI, SCRIPT, user(result(A)), container={"id": "c"}),
    ),
    (
        "container",
        request(HI, SCRIPT, user(result(A)), SYSTEM),
        request(HI, SCRIPT, user(result(A)), assistant(RAN, "OK"), HI),
    ),
    (
        "programmatic",
        request(HI, SCRIPT, user(result(A, [png()])), container="c"),
        request(HI, SCRIPT, user(result(A, [text("a")])), container="c"),
    ),
    (
        "programmatic",
        request(HI, SCRIPT, user(result(A)), HI, container="c"),
        request(HI, DIRECT, user(result(A, [png()])), HI),
    ),
    (
        "task_budget",
        request(assistant(SIGNED), HI, output_config=SPENT),
        request(assistant(SIGNED | {"signature": None}), HI, output_config=SPENT),
    ),
    (
        "task_budget",
        request(HI, compaction=SUMMARIZE, output_config=SPENT),
        request(HI, compaction=SUMMARIZE, output_config=BUDGET),
    ),
    (
        "fallback",
        request(HI, assistant(thinking(), FALLBACK, "OK"), HI),
        request(HI, assistant("So", FALLBACK, thinking(), "OK"), HI),
    ),
    (
        "fallback",
        request(HI, assistant(FALLBACK, CONNECTOR, FALLBACK, "OK"), HI),
        request(HI, assistant(FALLBACK, FALLBACK, CONNECTOR, "OK"), HI),
    ),
    (
        "fallback",
        request(HI, assistant(A, FALLBACK), user(result(A))),
        request(HI, assistant("So", FALLBACK, thinking(), A), user(result(A)), thinking=MANUAL),
    ),
    (
        "fallback",
        request(HI, assistant(FETCH, FALLBACK, "OK"), HI),
        request(HI, assistant(thinking(), FETCH), assistant(FETCHED, CODE, RAN, FALLBACK, "OK"), HI),
    ),
]


@pytest.mark.parametrize(("kind", "broken", "twin"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_rejects_and_its_twin_passes(kind, broken, twin):
    api = Api(binds_thinking=False)
    api.accept(twin)
    assert refusal(api, broken).status == 400
    assert api.rejections == {kind: 1}


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("claude-haiku-4-5-20251001", "claude-sonnet-4-6"),
        ("claude-opus-4-20250514", "claude-opus-5"),
        ("claude-3-7-sonnet-latest", "claude-fable-5-1"),
        ("us.anthropic.claude-opus-4-1-20250805-v1:0", "claude-opus-4-10"),
        ("anthropic/claude-sonnet-4.5", "claude-mythos-preview"),
    ],
)
def test_a_prefill_is_refused_from_4_6_on(older, newer):
    Api().accept(request(HI, OK, model=older))
    assert refusal(Api(), request(HI, OK, model=newer)).kind == "prefill"


@pytest.mark.parametrize(
    "fields",
    [
        {"stream": True},
        {"thinking": MANUAL},
        {"output_config": {"format": {"type": "json_schema"}}},
        {"tools": [READ], "tool_choice": {"type": "any"}},
        {"compaction": SUMMARIZE},
    ],
)
def test_warming_the_cache_is_refused_beside_what_implies_output(fields):
    Api().accept(request(HI, **fields))
    Api().accept(request(HI, max_tokens=0, thinking={"type": "adaptive"}))
    assert refusal(Api(), request(HI, max_tokens=0, **fields)).kind == "warming"


def test_a_result_that_goes_to_a_script_counts_as_no_tokens():
    def added(asked):
        short, long = (Api().count(request(HI, asked, user(result(A, "x" * size)))) for size in (3, 3003))
        return long - short

    assert (added(SCRIPT), added(DIRECT)) == (0, 1000)


def test_a_reply_with_a_fallback_is_accepted_back_without_what_is_void():
    api = Api()
    said = [thinking(), text("So"), A, FETCH, FALLBACK, thinking(), text("OK")]
    reply = api.answer(api.accept(request(HI)), said).message
    assert reply["stop_reason"] == "end_turn"
    assert refusal(api, request(HI, assistant(*reply["content"]), HI)).kind == "fallback"
    api.accept(request(HI, assistant("So", *reply["content"][4:]), HI))


def test_the_window_refuses_a_prompt_but_not_its_count():
    api = Api(window=100)
    api.accept(request(user("x" * 297)))
    assert refusal(api, request(user("x" * 300))).message == "prompt is too long: 101 tokens > 100 maximum"
    assert api.count(request(user("x" * 300))) == 101


def test_what_precedes_a_compaction_block_is_not_counted():
    before = user("x" * 3000)
    assert Api().count(request(before, assistant({"type": "compaction", "content": "abc"}), HI)) == 3
    assert Api().count(request(before, assistant({"type": "compaction", "content": None}), HI)) > 1000


@pytest.mark.parametrize(
    ("block", "tokens"),
    [
        (text("한" * 10), 11),
        ({"type": "image", "source": {"data": "x" * 99_999}}, 1601),
        (call("read", path="abcd"), 86),
        ({"type": "thinking", "thinking": "", "signature": "x" * 1000}, 271),
    ],
)
def test_tokens(block, tokens):
    api = Api()
    assert api.answer(api.accept(request(HI)), [block]).usage.output == tokens
