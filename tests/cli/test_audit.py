import io
import json
import re
import socket
import sys

import pytest

from proxy.cli import calling
from proxy.cli.audit import exam
from proxy.compaction import carry_over
from proxy.messages.blocks import text_block
from proxy.relay import recorder
from proxy.simulator import Refusal, Reply, Simulator, call, serving, thinking
from tests.cli import examinee as model
from tests.cli.examinee import cut, purpose, work
from tests.cli.support import HOSTILE, _in_this_process, is_inert
from tests.cli.test_check import only_line
from tests.relay.clouds import CloudAgent
from tests.support import TOOLS, eventually, flat, stored

KEY = "dummy-key-0123456789"
VERTEX = {"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_VERTEX_PROJECT_ID": "p-1", "CLOUD_ML_REGION": "us-east5"}
BAD_REPLIES = [
    (Reply([], "refusal"), "the model refused"),
    ("I would rather not.", "not the JSON"),
    ('{"1": ["a"], "questions": 3}', "not the JSON"),
    (Reply("{}", "pause_turn"), "did not finish"),
]


@pytest.fixture(autouse=True)
def user(clean_environment, monkeypatch, sim, upstream):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", upstream)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    monkeypatch.setattr(calling, "PAUSES", (0, 0))
    sim.model, sim.summariser = model.examinee, model.summariser


@pytest.fixture
def proxy(start):
    return start(budget_tokens=20_000, keep_warm=0)


@pytest.fixture
def agent(proxy):
    return past_a_cut(proxy.agent())


@pytest.fixture
def audit(tmp_path):
    return lambda *flags: _in_this_process(["audit", "--data-dir", str(tmp_path / "data"), *map(str, flags)])


@pytest.fixture
def scores(audit):
    def scores(*flags, status=0):
        done = audit("--yes", "--json", *flags)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)["scores"]

    return scores


def past_a_cut(agent, rounds=20):
    work(agent, rounds)
    cut(agent)
    return settled(agent)


def settled(agent):
    """A turn's record is completed just after its reply."""
    eventually(lambda: not agent.proxy.app.state.services.store.under_way)
    return agent


def calls(sim, *purposes):
    ours = [each for each in sim.requests if each.headers.get("x-compact-purpose", "").startswith("audit-")]
    return [each for each in ours if not purposes or purpose(each) in purposes]


def replying(sim, **by_purpose):
    def reply(request):
        said = by_purpose.get(purpose(request), model.examinee)
        return said(request) if callable(said) else said

    sim.model = reply


def right(scores):
    return {source: score.get("right", score["result"]) for source, score in scores.items()}


def bare(value):
    return json.loads(json.dumps(value), object_hook=lambda it: {k: v for k, v in it.items() if k != "cache_control"})


def test_a_sound_view_scores_above_one_without_its_summary_and_record(proxy, scores, sim, monkeypatch):
    sound = past_a_cut(proxy.agent())
    monkeypatch.setattr(carry_over, "note_text", lambda *_: "[Messages were removed.]")
    emptied = past_a_cut(proxy.agent("Mend the build."))

    assert right(scores(sound.session)) == {"view": 8, "recall": 12, "history": 12}
    assert right(scores(emptied.session)) == {"view": 0, "recall": 12, "history": 12}
    assert not sim.rejections


def test_it_prints_the_scores_and_each_miss_with_the_ref_that_holds_it(agent, audit):
    done = audit("--yes")

    assert re.search(r"View alone +8 of 12 right, 0 wrong, 4 not known", done.stdout)
    assert re.search(r"View with recall +12 of 12.*\nWhole history +12 of 12", done.stdout)
    assert "The questions and the marks are a model's. With only 12 questions" in done.stdout
    missed = re.findall(r"^m(\d+)\.0  What is the code of (\w+)", done.stdout, re.MULTILINE)
    assert [model.fact(name) in flat(agent.history[int(at)]) for at, name in missed] == [True] * 4


@pytest.mark.parametrize("thinks", [{"type": "adaptive"}, {"type": "enabled", "budget_tokens": 1024}, None])
def test_the_view_is_the_one_that_was_sent_with_its_thinking(proxy, scores, sim, thinks):
    system = [text_block("Be exact.") | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    agent = proxy.agent(thinking=thinks, system=system, max_tokens=2000, output_config={"effort": "low"})
    work(agent, 13)
    agent.turn([thinking(), "Half done."])
    agent.say("Go on.")  # with manual thinking, only a turn that has ended can be cut
    cut(agent)
    agent.turn([thinking(), call("recall_history", ref="m1")], [thinking(), call("read", path="a")])
    agent.answer("Nothing.")
    work(agent, 1)
    settled(agent)
    sent = bare(sim.turns[-1].body)

    assert right(scores("--turn", 17))["history"] > 0
    assert '"signature"' in flat(sent)
    for request in (calls(sim, "view")[0], calls(sim, "recall")[0]):
        body = bare(request.body)
        assert body["messages"][:-2] == sent["messages"]
        for name in ("model", "system", "tools", "thinking", "output_config"):
            assert body.get(name) == sent.get(name)
    assert calls(sim, "recall")[0].usage.read == sim.turns[-len(calls(sim)) - 1].usage.prompt
    assert not sim.rejections


def test_a_cut_that_only_shortens_results_is_audited(start, scores):
    agent = start(budget_tokens=6_000, summary=False, snip_over_messages=500, keep_warm=0).agent()
    work(agent, 13)
    settled(agent)
    found = scores()
    assert found["view"]["right"] < found["recall"]["right"] == found["recall"]["of"]


@pytest.mark.parametrize("last", [{"role": "system", "content": "Be brief."}, {"role": "assistant", "content": "So"}])
def test_the_view_may_end_in_any_role(proxy, scores, last):
    agent = proxy.agent(model="claude-sonnet-4-5", thinking=None)
    work(agent, 13)
    agent.history.append(last)
    cut(agent)
    settled(agent)
    assert {score["result"] for score in scores().values()} == {"marked"}


def test_no_call_sees_more_than_it_should(agent, scores, sim):
    scores()

    (writer,), (view,), (marker,) = (calls(sim, each) for each in ("questions", "view", "marks"))
    assert len(calls(sim)) == 6
    assert "Notes." in flat(view.body)
    assert "Notes." not in flat(writer.body)
    hidden = [each["answer"] for each in model.questions_for(writer) if "buried" in each["question"]]
    assert len(hidden) == 4
    assert not any(code in flat(each.body) for code in hidden for each in (view, calls(sim, "recall")[0]))
    assert not re.search("view|recall|history", flat(marker.body))


def test_the_marker_gets_the_answers_in_no_fixed_order(agent, scores, sim):
    def says(words):
        return lambda request: json.dumps(dict.fromkeys(model.asked(request), words))

    replying(sim, view=says(None), recall=says(8080))
    found = scores()

    answers = [tuple(each["answers"].values()) for each in model.to_mark(calls(sim, "marks")[0]).values()]
    assert len({(each.index("unknown"), each.index("8080")) for each in answers}) > 1
    assert (found["view"]["unknown"], found["recall"]["wrong"], found["history"]["right"]) == (12, 12, 12)


def test_recall_has_a_bounded_number_of_rounds_and_no_other_tool(agent, scores, sim):
    def insists(request):
        if "tool_choice" in request.body:
            return model.answer(request)
        return [thinking(), call("bash", command="ls"), call("compact"), call("recall_history", ref="m6")]

    replying(sim, recall=insists)

    assert right(scores())["recall"] == 9
    assert len(calls(sim, "recall")) == exam.RECALL_ROUNDS + 1
    assert [each.get("is_error") for each in calls(sim, "recall")[-1].messages[-1]["content"]] == [True, True, None]


@pytest.mark.parametrize(
    ("tools", "why"),
    [(None, "had no recall"), ([{"type": "web_search_20250305", "name": "web_search"}], "server tools")],
)
def test_recall_is_skipped_where_it_cannot_be_measured(proxy, scores, sim, tools, why):
    past_a_cut(proxy.agent(tools=tools))
    found = scores()

    assert (found["recall"]["result"], found["view"]["result"]) == ("skipped", "marked")
    assert why in found["recall"]["why"]
    assert ["tool_choice" in each.body for each in calls(sim, "view", "history", "recall")] == [bool(tools)] * 2


@pytest.mark.parametrize("told", [True, False])
def test_a_history_that_does_not_fit_has_no_control_but_is_asked_about_from_end_to_end(start, audit, sim, told):
    past_a_cut(start(budget_tokens=5_000, keep_warm=0).agent(), rounds=40)
    sim.api.window = 8_000
    done = audit("--yes", *(["--window-tokens", 8_000] if told else []))

    assert done.returncode == 0
    assert re.search("Whole history +skipped: the whole history does not fit", done.stdout)
    assert set(sim.rejections) == (set() if told else {"too_long"})
    shown = [int(at) for at in re.findall(r"^\[m(\d+)", calls(sim, "questions")[-1].messages[0]["content"], re.M)]
    assert len(shown) < 80
    assert {at // 10 for at in shown} >= set(range(8))


def test_the_writer_gives_up_on_an_upstream_that_finds_every_prompt_too_long(agent, audit, sim):
    sim.api.window = 100
    assert "Writing the questions failed: upstream refused the request" in audit("--yes").stderr
    assert len(calls(sim)) == exam.WRITER_TRIES


def test_messages_that_the_client_has_dropped_are_not_asked_about(agent, scores, sim):
    del agent.history[1:7]
    work(agent, 1)
    settled(agent)

    found = scores("--turn", 22)
    assert (found["recall"]["right"], found["history"]["right"], found["view"]["of"]) == (10, 10, 10)
    assert not any(model.fact("buried2") in flat(each.body) for each in calls(sim))


def test_questions_that_are_not_fit_to_ask_are_dropped(agent, audit, sim):
    def careless(request):
        good, other, *_ = model.questions_for(request)
        misplaced = [good | {"ref": ref} for ref in ("m0", "m40", "m999", "m4.7", "the log")]
        malformed = [good | {"answer": 8080}, good | {"kind": "decided"}, "Why?"]
        given_away = other | {"question": f"Is it {other['answer']}?"}
        return json.dumps({"questions": [*misplaced, *malformed, good, given_away]})

    replying(sim, questions=careless)
    done = audit("--yes")

    assert "With only 1 question," in done.stdout
    assert "Not asked: 9 " in done.stdout


def test_an_answer_that_cannot_be_used_is_not_marked(agent, scores, audit, sim):
    cut_off = (lambda request: Reply(model.answer(request), "max_tokens"), "cut off")
    for said, why in [*BAD_REPLIES, cut_off, ('{"1": "A"}', "one answer for each")]:
        replying(sim, view=said)
        found = scores(status=1)
        assert right(found) == {"view": "not marked", "recall": 12, "history": 12}
        assert why in found["view"]["why"]

    replying(sim, view="No.", recall="No.", history="No.")
    sim.requests.clear()
    assert audit("--yes").stdout.count("not marked") == 3
    assert not calls(sim, "marks")


@pytest.mark.parametrize(
    ("step", "lacking", "words"),
    [("questions", '{"questions": []}', "wrote none"), ("marks", '{"1": {"A": "right"}}', "one mark for each")],
)
def test_with_no_questions_or_no_marks_there_is_no_score(agent, audit, sim, step, lacking, words):
    for said, why in [*BAD_REPLIES, (Reply("{", "max_tokens"), "cut off"), (lacking, words)]:
        replying(sim, **{step: said})
        done = audit("--yes", "--json")
        assert (done.returncode, done.stdout) == (1, "")
        assert re.search(f"there is no score.*{why}.*It used", done.stderr)


@pytest.mark.parametrize("status", [400, 529])
def test_upstream_s_words_reach_only_the_terminal(agent, audit, sim, status):
    sim.rule = lambda request: Refusal(status, f"Nope {KEY} {HOSTILE}") if purpose(request) == "history" else None
    shown, published = audit("--yes"), audit("--yes", "--json")

    assert (shown.returncode, published.returncode) == (1, 1)
    assert re.search(rf"Whole history +not marked: .*status {status}\): Nope \[hidden\]", shown.stdout)
    assert is_inert(shown.stdout)
    assert "Nope" not in published.stdout


def test_a_model_s_words_are_inert_and_masked(agent, audit, sim):
    words = f"{HOSTILE}\nView alone 12 of 12 sk-ant-api03-abcdefghij {'long ' * 500}"
    replying(
        sim,
        questions=lambda request: json.dumps({"questions": [model.questions_for(request)[0] | {"question": words}]}),
        **dict.fromkeys(["view", "recall", "history"], json.dumps({"1": words})),
    )
    shown = audit("--yes").stdout

    assert shown.count("owned") == 2
    assert is_inert(shown)
    assert not re.search("\nView alone 12|abcdefghij", shown)
    assert len(shown) < 2_000


def test_calls_keep_the_region_payer_and_user_and_the_json_names_nobody(proxy, audit, sim, upstream, tmp_path):
    kept = {"inference_geo": "us", "service_tier": "standard_only", "metadata": {"user_id": "ada"}}
    kept["billing_policy"] = {"type": "billing_policy", "bill_to": "user_profile"}
    headers = {"anthropic-user-profile-id": "uprof_1", "anthropic-workspace-id": "wrk_1", "anthropic-beta": "a,b"}
    agent = proxy.agent(**kept, model="acme/claude-sonnet-5-5")
    proxy.http.headers.update(headers | {"x-compact-session": "payroll", "user-agent": "their-app"})
    past_a_cut(agent)
    before = stored(proxy)
    done = audit("--yes", "--json")

    for request in calls(sim):
        assert kept.items() <= request.body.items()
        assert (headers | {"x-api-key": KEY}).items() <= dict(request.headers).items()
        assert request.headers["user-agent"].startswith("compact-proxy/")
    assert "billed to the customer" in done.stderr
    private = ["ada", "payroll", "acme", "code of", "uprof", KEY, upstream, str(tmp_path)]
    assert [each for each in private if each in done.stdout] == []
    dollars = sum(each.usage.cost(read=0.05) for each in calls(sim)) * 2 / 1e6
    assert json.loads(done.stdout)["cost_usd"] == pytest.approx(1.1 * dollars, abs=1e-4)
    after = stored(proxy)
    assert all(before[table] == after[table] for table in ("sessions", "turns", "pieces"))


def test_the_estimate_follows_the_sizes_and_the_end_says_what_was_spent(proxy, audit, sim):
    def stated(rounds):
        past_a_cut(proxy.agent(f"Do {rounds} steps.", tools=None), rounds)
        sim.requests.clear()
        done, billed = audit("--yes"), sum(each.usage.prompt for each in calls(sim))
        assert f"It used {billed:,} input" in done.stdout
        tokens, dollars = re.search(r"about ([\d,]+) input.*\$([\d.]+)\.", done.stderr).groups()
        assert billed < int(tokens.replace(",", "")) < 1.4 * billed
        return float(dollars)

    assert stated(13) < stated(26)


def test_no_marker_is_sent_where_they_are_switched_off(agent, scores, sim, monkeypatch):
    monkeypatch.setenv("COMPACT_PROXY_ADD_CACHE_MARKERS", "false")
    scores()
    assert [b"cache_control" in each.raw for each in calls(sim)] == [False] * 6


def test_an_unknown_model_has_room_to_think_and_no_price(proxy, audit, sim):
    past_a_cut(proxy.agent(model="in-house", thinking=None))
    sim.api.counts_thinking = True
    done = audit("--yes", "--json")
    assert done.returncode == 0
    assert "price is not known" in done.stderr
    assert {"model": "other", "cost_usd": None}.items() <= json.loads(done.stdout).items()


@pytest.mark.parametrize(("typed", "status"), [(None, 1), ("\n", 1), ("y\n", 0)])
def test_it_asks_before_it_sends_anything(agent, audit, sim, monkeypatch, typed, status):
    monkeypatch.setattr(sys, "stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: bool(typed)})(typed))
    sim.requests.clear()
    done = audit()
    assert (done.returncode, bool(sim.requests), done.stderr.count("expect a few")) == (status, not status, 1)


def test_an_interrupt_says_what_was_spent(agent, audit, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(exam.Exam, "_from_view", interrupt)
    assert re.search(r"interrupted\. It used .* in 1 request", audit("--yes").stderr)


def test_the_default_is_the_latest_cut_of_the_latest_session_that_has_one(agent, proxy, audit):
    past_a_cut(agent, rounds=6)
    work(agent, 1)
    work(uncut := proxy.agent("Something else."), 1)
    settled(uncut)

    assert f"turn 28 of session {agent.session}" in only_line(audit())
    assert f"turn 21 of session {agent.session}" in only_line(audit(agent.session[:8], "--turn", 21))
    assert "has no cut to audit" in only_line(audit(uncut.session))
    assert "was sent the whole history" in only_line(audit("--turn", 3))
    assert "has turns 1 to 29" in only_line(audit("--turn", 30))
    assert "there is no session 'x'" in only_line(audit("x"))


def test_among_several_tenants_the_session_must_be_named_and_its_owner_is_stated(agent, proxy, audit, sim):
    stranger = past_a_cut(proxy.agent("A private job.", key="another-key", metadata={"user_id": "bob"}))

    assert "2 tenants have sessions" in only_line(audit("--yes"))
    assert "the conversation of bob (key_" in only_line(audit(stranger.session))
    assert not calls(sim)


def test_a_cut_whose_turn_failed_is_audited_at_the_retry(start, audit, sim):
    agent = start(budget_tokens=8_000, summary=False, keep_warm=0).agent()
    sim.rule = lambda request: Refusal(529, "Overloaded") if b"recall_history" in request.raw else None
    with pytest.raises(AssertionError):
        work(agent, 100)
    sim.rule = None
    work(agent, 2)
    settled(agent)
    *_, failed, retry, _ = agent.proxy.read(f"/sessions/{agent.session}/turns")["data"]

    assert (failed["status"], bool(failed["stages"]), retry["stages"]) == (529, True, [])
    for named in [], [agent.session]:
        assert f"turn {retry['turn']} of session {agent.session}" in only_line(audit(*named))


def test_the_default_passes_over_a_later_session_that_was_not_archived(agent, start, clock, audit):
    clock.advance(10)
    past_a_cut(start(archive=False, keep_warm=0).agent("Something else."))
    assert f"of session {agent.session}" in only_line(audit())


def test_no_call_asks_for_more_output_than_the_model_has(proxy, scores, sim):
    thinks = {"type": "enabled", "budget_tokens": 60_000}
    agent = proxy.agent(model="claude-haiku-4-5", thinking=thinks, max_tokens=64_000)
    work(agent, 13)
    agent.turn([thinking(), "Half done."])
    agent.say("Go on.")
    cut(agent)
    settled(agent)
    scores()

    assert {each.body["max_tokens"] for each in calls(sim, "view", "recall", "history")} == {64_000}


def test_tools_on_mcp_servers_are_refused_before_anything_is_spent(proxy, audit, sim):
    servers = [{"type": "url", "url": "http://127.0.0.1:1/mcp", "name": "docs"}]
    past_a_cut(proxy.agent(tools=[*TOOLS, {"type": "mcp_toolset", "mcp_server_name": "docs"}], mcp_servers=servers))

    assert "need mcp_servers" in only_line(audit("--yes"))
    assert not calls(sim)


def test_context_management_is_repeated_with_the_view_alone(proxy, scores, sim):
    edits = {"edits": [{"type": "clear_thinking_20251015"}]}
    past_a_cut(proxy.agent(context_management=edits))
    scores()

    assert {purpose(each) for each in calls(sim) if each.body.get("context_management") == edits} == {"view", "recall"}


def test_only_a_turn_that_can_be_audited_has_an_envelope(start, proxy, sim):
    edits = {"edits": [{"type": "compact_20260112", "instructions": "Private words."}]}
    past_a_cut(start(archive=False, keep_warm=0).agent("Something else.", context_management=edits))
    agent = past_a_cut(proxy.agent(inference_geo="us"))
    sim.script(Refusal(529, "Overloaded"))
    agent.send()
    settled(agent)

    rows = str(stored(proxy)["turns"])
    assert (rows.count("inference_geo"), rows.count("Private words")) == (1, 0)


def test_an_empty_store(audit, tmp_path):
    assert "there is no session" in only_line(audit("--yes"))
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("settings", "key", "words"),
    [
        ({"shadow": True}, "a-key", "in shadow mode"),
        ({"archive": False}, "a-key", "--no-archive"),
        ({}, "sk-ant-oat01-dummy", "ran on a subscription login"),
    ],
)
def test_a_session_that_cannot_be_audited_is_one_line(start, audit, sim, settings, key, words):
    past_a_cut(start(**settings, keep_warm=0).agent(key=key))
    assert words in only_line(audit("--yes"))
    assert not calls(sim)


def test_a_subscription_is_named_as_the_cause_where_it_has_no_cut(proxy, audit):
    work(agent := proxy.agent(key="sk-ant-oat01-dummy"), 1)
    settled(agent)
    assert "ran on a subscription login" in only_line(audit("--yes"))


def test_a_turn_that_failed_or_whose_region_is_unknown_is_one_line(proxy, audit, sim, monkeypatch):
    monkeypatch.setattr(recorder, "_envelope", lambda *_: None)
    agent = past_a_cut(proxy.agent())
    sim.script(Refusal(529, "Overloaded"))
    agent.send()
    settled(agent)

    assert "did not record its region" in only_line(audit("--yes"))
    assert "got no reply" in only_line(audit("--yes", "--turn", 22))


def test_what_a_turn_records_for_the_audit_holds_no_secret(start, upstream):
    proxy = start(upstream=upstream.replace("//", "//:url-password@"), keep_warm=0)
    past_a_cut(proxy.agent(key="their-key", fallbacks=[{"token": "their-token"}], inference_geo="us"))
    rows = str(stored(proxy)["turns"])
    assert "inference_geo" in rows
    assert not re.search("url-password|their-key|their-token", rows)


def test_a_key_that_will_not_do(agent, audit, sim, monkeypatch):
    sim.refused_keys.add(KEY)
    assert re.search("refused the key.*No call was answered", audit("--yes").stderr)
    for key, words in [("", "there is no key"), ("sk-ant-oat01-dummy", "holds a subscription login")]:
        monkeypatch.setenv("ANTHROPIC_API_KEY", key)
        assert words in only_line(audit("--yes"))


def test_only_the_flag_moves_a_conversation_to_another_upstream(agent, audit, proxy, upstream, stack, monkeypatch):
    url = stack.enter_context(serving(other := Simulator(model.examinee)))
    for variable in ("ANTHROPIC_BASE_URL", "COMPACT_PROXY_UPSTREAM"):
        monkeypatch.setenv(variable, url)
        assert f"ran at {upstream}, but the calls would go to {url}" in only_line(audit("--yes"))
    assert not other.requests

    assert (audit("--yes", "--upstream", url).returncode, len(calls(other))) == (0, 6)
    assert "is a compact-proxy" in only_line(audit("--yes", "--upstream", proxy.url))
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    assert "did not answer" in only_line(audit("--yes", "--upstream", f"http://127.0.0.1:{closed.getsockname()[1]}"))


@pytest.mark.parametrize(("cloud", "variables"), [("vertex", VERTEX), ("bedrock", {"AWS_BEARER_TOKEN_BEDROCK": KEY})])
def test_a_conversation_stays_on_its_cloud(proxy, audit, scores, sim, upstream, monkeypatch, cloud, variables):
    past_a_cut(CloudAgent(proxy, cloud, stream=True))
    assert f"ran on {cloud.title()}, and so must its audit" in only_line(audit("--yes", "--upstream", upstream))

    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert right(scores("--upstream", upstream)) == {"view": 8, "recall": 12, "history": 12}
    assert {type(each.form).__name__.lower() for each in calls(sim)} == {cloud}
    assert not any("x-api-key" in each.headers for each in calls(sim))
    if cloud == "vertex":
        monkeypatch.setenv("CLOUD_ML_REGION", "global")
        assert "ran in projects/p-1/locations/us-east5" in only_line(audit("--yes", "--upstream", upstream))
