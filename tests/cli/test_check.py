import io
import json
import re
import socket
import sys

import pytest
import typer

from proxy.cli import calling
from proxy.cli.check import LIKELY_USAGES, trials
from proxy.cli.commands import app
from proxy.simulator import Refusal, Reply, call, thinking, tool_loop
from tests.cli.support import HOSTILE, _in_this_process, is_inert

KEY = "dummy-key-0123456789"
NAMES = ["markers", "ping", "tools", "hidden_round", "cut", "cache", "summary", "stale_thinking", "too_long"]
UNLISTED = ("--model", "local-model")  # the table gives it no window, so its long prompt is a small one


def obliging(request):
    """Thinks if it may, and calls the tool that the user's last message names."""
    asked = request.messages[-1]["content"][-1].get("text", "")
    thought = [thinking()] if "thinking" in request.body else []
    if "call recall_history" in asked:
        return [*thought, call("recall_history", query="Bay 7 of aisle 2")]
    return [*thought, call("read_aisle", aisle=7) if "call read_aisle" in asked else "OK."]


def calls_every_tool(request):
    return [thinking(), *(call(tool["name"]) for tool in request.body["tools"])]


def calls_the_last_tool(request):
    return [thinking(), call(request.body["tools"][-1]["name"])]


@pytest.fixture(autouse=True)
def user(clean_environment, monkeypatch, sim):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    monkeypatch.setattr(calling, "PAUSES", (0, 0))
    sim.model, sim.api.window = obliging, 30_000


@pytest.fixture
def check(upstream):
    return lambda *flags, url=upstream: _in_this_process(["check", "--upstream", url, *flags])


@pytest.fixture
def lines(check):
    """The JSON's lines by name, once the status is seen to agree with them."""

    def lines(*flags):
        done = check(*UNLISTED, "--yes", "--json", *flags)
        found = {line["name"]: line for line in json.loads(done.stdout)["checks"]}
        assert list(found) == NAMES
        assert done.returncode == (1 if that("fails", found) or len(that("holds", found)) < 2 else 0)
        return found

    return lines


def that(result, lines):
    return [name for name, line in lines.items() if line["result"] == result]


def only_line(done):
    """All that a check prints when it cannot start."""
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    return line


def refusing(when, status=400, words="Not allowed here."):
    return lambda request: Refusal(status, words) if when(request) else None


def has_our_tools(request):
    return len(request.body.get("tools", [])) > 1


def puts_a_round_back(request):
    """A recall, followed by more than its result."""
    blocks = [block for message in request.messages[:-2] for block in message["content"]]
    return any(block.get("name") == "recall_history" for block in blocks)


def is_cut(request):
    return "tools" in request.body and request.raw.count(b"Bay 49 of aisle") < 6


def is_cut_in_a_loop(request):
    return is_cut(request) and request.messages[-1]["content"][0].get("tool_use_id") and not has_thinking(request)


def has_thinking(request):
    return b'"signature"' in request.raw


def test_all_holds_and_costs_no_more_than_was_stated(check, sim):
    done = check("--yes")

    assert done.returncode == 0
    assert [line.split()[0] for line in done.stdout.splitlines()[:9]] == ["holds"] * 9
    assert "requests: $0.02" in done.stderr
    likely = sum(usage.input for usage in LIKELY_USAGES)
    assert likely / 2 < sim.bill.prompt < likely
    assert f"{sim.bill.prompt:,} input" in done.stdout
    assert sim.rejections == {"stale_thinking": 1, "too_long": 1}
    assert min(request.usage.prompt for request in sim.requests if request.usage) > 4_096


@pytest.mark.parametrize("model", [tool_loop(), calls_every_tool, calls_the_last_tool])
def test_it_holds_whatever_the_model_calls(lines, sim, model):
    sim.model = model
    assert that("holds", lines()) == NAMES


@pytest.mark.parametrize(
    ("said", "untried", "why"),
    [
        ("Done.", ["cut", "stale_thinking"], "did not think"),
        (Reply([], "refusal"), ["cut", "stale_thinking"], "did not think"),
        ([thinking(), "Done."], ["cut"], "called no tool"),
    ],
)
def test_what_the_model_will_not_do_is_not_tried(lines, sim, said, untried, why):
    sim.model = lambda _: said
    found = lines()

    assert that("holds", found) == [name for name in NAMES if name not in untried]
    assert that("could not be tried", found) == untried
    assert why in found["cut"]["detail"]
    assert "written for the model" in found["hidden_round"]["detail"]


@pytest.mark.parametrize("model", [obliging, tool_loop()])
def test_an_older_model_gets_manual_thinking(lines, sim, model):
    sim.model, sim.api.binds_thinking = model, False
    sim.rule = refusing(lambda request: request.body.get("thinking") == {"type": "adaptive"})
    found = lines()

    assert that("holds", found) == [name for name in NAMES if name != "stale_thinking"]
    assert "manual" in found["cut"]["detail"]
    assert "accepts thinking after an edit" in found["stale_thinking"]["detail"]


def test_an_upstream_without_thinking_or_cache_figures_does_not_fail(lines, sim):
    silent = {"cache_read_input_tokens": None}
    sim.model = sim.summariser = lambda _: Reply("Done.", usage=silent)
    sim.rule = refusing(lambda request: "thinking" in request.body)
    found = lines()

    assert that("holds", found) == ["tools", "hidden_round", "too_long"]
    assert that("fails", found) == []
    assert "refuses to think" in found["cut"]["detail"]
    assert "does not report" in found["cache"]["detail"]


@pytest.mark.parametrize(
    ("when", "name", "setting"),
    [
        (lambda request: request.is_ping, "ping", "--keep-warm 0"),
        (has_our_tools, "tools", "--own-tools never"),
        (puts_a_round_back, "hidden_round", "--own-tools never"),
        (is_cut_in_a_loop, "cut", "--shadow"),
        (is_cut, "cut", "--shadow"),
        (lambda request: is_cut(request) and has_thinking(request), "cache", "--shadow"),
        (lambda request: request.is_summary and "tools" in request.body, "summary", "--no-summary"),
        (lambda request: b"Read the first aisles" in request.raw, "stale_thinking", "--shadow"),
        (lambda request: len(request.raw) > 100_000, "too_long", "--window-tokens 30000"),
    ],
)
def test_a_refusal_fails_its_own_line_and_the_setting_avoids_it(lines, sim, when, name, setting):
    sim.rule = refusing(when)
    found = lines()

    assert that("fails", found) == [name]
    assert found[name]["setting"] == setting
    if setting != "--shadow":  # which makes no edits, and so leaves nothing to check
        sim.requests.clear()
        assert that("fails", lines(*setting.split())) == []
        assert not any(when(request) for request in sim.requests if request.method == "POST")


def test_an_upstream_that_refuses_markers_fails_that_line_alone(lines, sim):
    sim.rule = refusing(lambda request: b"cache_control" in request.raw)
    found = lines()

    assert (that("fails", found), that("could not be tried", found)) == (["markers"], ["ping", "cache", "summary"])
    assert that("fails", lines(found["markers"]["setting"])) == []


def test_every_advised_flag_is_one_of_serves():
    options = typer.main.get_command(app).commands["serve"].params
    advised = re.findall(r"--\S+", f"{trials.NO_TOOLS} {trials.NO_EDITS} {trials.NO_SUMMARY} {trials.NO_CACHE}")
    assert set(advised) <= {flag for option in options for flag in option.opts + option.secondary_opts}


def test_a_refusal_that_the_proxy_would_mend_still_fails(lines, sim):
    sim.rule = refusing(is_cut_in_a_loop, words="The block is bound to a different conversation.")
    assert that("fails", lines()) == ["cut"]


def test_an_upstream_that_caches_nothing(lines, sim):
    sim.api.caches = False
    found = lines()

    assert that("fails", found) == ["markers", "ping", "cache", "summary"]
    assert that("fails", lines(*found["cache"]["setting"].split())) == []


def test_a_cache_that_holds_only_the_system_prompt_after_a_cut(lines, sim):
    sim.model = lambda request: Reply(
        obliging(request), usage={"cache_read_input_tokens": 6_000, "input_tokens": 2_000} if is_cut(request) else {}
    )
    found = lines()
    assert (that("fails", found), found["cache"]["setting"]) == (["cache"], "--shadow")


def test_a_summary_call_that_misses_the_cache(lines, sim):
    sim.summariser = lambda _: Reply("A summary.", usage={"cache_read_input_tokens": 0})
    assert that("fails", lines()) == ["summary"]


def test_a_busy_upstream_is_tried_again_and_is_no_failure(lines, sim):
    sim.script(Refusal(529, "Overloaded"))
    sim.rule = refusing(lambda request: request.is_summary, 529)
    found = lines()
    assert (that("fails", found), that("could not be tried", found)) == ([], ["summary"])


def test_no_long_prompt_goes_where_the_window_is_unknown(lines, sim, monkeypatch):
    monkeypatch.setattr(sim, "_described", lambda _: {"max_input_tokens": None})

    assert that("could not be tried", lines()) == ["too_long"]
    assert max(len(request.raw) for request in sim.requests) < 50_000


def test_a_window_that_is_listed_too_small_is_not_paid_for(lines, sim, monkeypatch):
    sim.api.window = 200_000
    monkeypatch.setattr(sim, "_described", lambda _: {"max_input_tokens": 30_000})

    assert lines("--model", "claude-haiku-4-5")["too_long"]["result"] == "holds"
    assert sim.api.peak < 30_000


def test_a_long_prompt_that_is_accepted_fails(lines, sim, monkeypatch):
    monkeypatch.setattr(sim, "_described", lambda _: {"max_input_tokens": 10_000})
    found = lines()
    assert (that("fails", found), found["too_long"]["setting"]) == (["too_long"], "--window-tokens 10000")


def test_a_limit_on_bytes_says_nothing_of_the_wording(lines, sim):
    sim.rule = refusing(lambda request: len(request.raw) > 100_000, 413)
    assert that("could not be tried", lines()) == ["too_long"]


def test_it_stores_nothing(lines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    lines()
    assert list(tmp_path.iterdir()) == []


def test_it_sends_the_sdks_headers_under_its_own_name(lines, sim, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "dummy-token")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a: b\nUser-Agent: claude-cli/2\nnot a header")
    lines()

    for headers in (request.headers for request in sim.requests):
        assert (headers["x-api-key"], headers["authorization"], headers["x-team"]) == (
            KEY,
            "Bearer dummy-token",
            "a: b",
        )
        assert re.fullmatch(r"compact-proxy/\S+", headers["user-agent"])


def test_no_output_holds_a_secret_and_the_json_none_of_upstreams_words(check, sim, upstream, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-gateway: header-secret")
    route = sim._route

    def behind_a_path(request):
        request.path = request.path.removeprefix("/path-secret")
        return route(request)

    monkeypatch.setattr(sim, "_route", behind_a_path)
    sim.rule = refusing(has_our_tools, words=f"Echo {KEY} header-secret /path-secret {HOSTILE}")
    url = upstream.replace("//", "//:login-secret@") + "/path-secret"
    text, as_json = (check(*UNLISTED, "--yes", *flags, url=url) for flags in ([], ["--json"]))

    assert not re.search(f"{KEY}|-secret", text.stdout + text.stderr + as_json.stdout + as_json.stderr)
    assert "Echo" in text.stdout and "Avoid it with --own-tools never" in text.stdout and is_inert(text.stdout)
    assert not re.search("Echo|127.0.0.1|x-gateway", as_json.stdout)
    assert json.loads(as_json.stdout)["passed"] is False


def test_with_no_terminal_it_states_the_cost_and_sends_nothing(check, sim):
    assert re.search(r"\$0\.\d\d.*--yes", only_line(check()))
    assert re.search("tokens.*price is not known", only_line(check(*UNLISTED)))
    assert sim.requests == []


@pytest.mark.parametrize(("typed", "status"), [("y\n", 0), ("\n", 1), ("", 1)])
def test_it_asks_first(check, sim, monkeypatch, typed, status):
    monkeypatch.setattr(sys, "stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(typed))
    assert check(*UNLISTED).returncode == status
    assert bool(sim.requests) == (status == 0)


@pytest.mark.parametrize(("key", "named"), [("", "no key"), ("dummy\nkey", "ANTHROPIC_API_KEY holds")])
def test_no_usable_key(check, sim, monkeypatch, key, named):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    assert named in only_line(check("--yes"))
    assert sim.requests == []


@pytest.mark.parametrize(
    ("status", "named"), [(401, "refused the key"), (404, "no model"), (400, "plain request"), (402, "status 402")]
)
def test_an_upstream_that_refuses_everything_is_one_line(check, sim, status, named):
    sim.rule = refusing(lambda _: True, status, f"Bad {KEY}")
    line = only_line(check("--yes"))
    assert named in line and KEY not in line


@pytest.mark.parametrize("content", [None, "Done.", [{"type": "text"}], [{"type": "tool_use"}]])
def test_an_answer_that_is_no_message_is_one_line(check, sim, content):
    sim.model = lambda _: Reply("Done.", fields={"content": content})
    assert "not a message" in only_line(check("--yes"))


def test_no_upstream(check):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        line = only_line(check("--yes", url=f"http://127.0.0.1:{deaf.getsockname()[1]}/path-secret"))
    assert "did not answer" in line and "secret" not in line


def test_a_proxy_is_not_checked_in_place_of_its_upstream(check, proxy, sim):
    assert "is a compact-proxy" in only_line(check("--yes", url=proxy.url))
    assert sim.turns == []


def test_the_setting_comes_before_the_sdks_variable(upstream, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", upstream)
    assert upstream in only_line(_in_this_process(["check"]))
    monkeypatch.setenv("COMPACT_PROXY_UPSTREAM", named := upstream.replace("127.0.0.1", "localhost"))
    assert named in only_line(_in_this_process(["check"]))
