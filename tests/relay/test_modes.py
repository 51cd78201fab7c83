"""What a header, a setting or a server-side feature changes about a turn."""

import json
import re
from pathlib import Path

import pytest

from proxy.simulator import Refusal, user
from tests.relay.support import AUTH, HELLO, NOW, OFF, rows
from tests.support import filler, flat


def unchanged(agent):
    return agent.sim.turns[-1].raw == agent.responses[-1].request.content


def test_off_makes_no_edits(proxy):
    agent = proxy.agent()
    agent.work(25, headers=OFF)
    assert unchanged(agent)
    agent.work(1)
    assert agent.stages


def test_off_still_applies_earlier_checkpoints(compacted, sim):
    compacted.work(20, headers=OFF)
    assert (sim.cache_breaks, dict(sim.rejections)) == (1, {})


def test_now_with_nothing_to_summarise_calls_no_model(proxy, sim):
    agent = proxy.agent()
    agent.work(2, headers=NOW)
    assert unchanged(agent)
    assert not sim.summaries


@pytest.mark.parametrize("header", [{"x-compact": "later"}, {"x-compact-session": "a/b"}])
def test_a_bad_header_is_named(proxy, sim, header):
    response = proxy.agent().send(header)
    assert (response.status_code, sim.requests) == (400, [])
    assert next(iter(header)) in response.json()["error"]["message"]


def test_sessions_are_named_by_header_or_follow_the_history(agent, proxy):
    assert len({response.headers["x-compact-session"] for response in agent.responses}) == 1
    theirs = {"x-claude-code-session-id": "main"}
    cases = [theirs, theirs | {"x-claude-code-agent-id": "sub"}, theirs | {"x-compact-session": "mine"}]
    assert [agent.send(each).headers["x-compact-session"] for each in cases] == ["main", "main.sub", "mine"]


def test_histories_that_share_a_session_keep_their_own_views(proxy, sim):
    agents = [proxy.agent(f"Task {name}.") for name in "ABC"]
    for _ in range(20):
        for name, agent in zip("ABC", agents, strict=True):
            agent.work(1, headers={"x-compact-session": "shared"})
            assert set(re.findall(r"Task (\w)\.", flat(sim.turns[-1].messages))) == {name}
    assert len(rows(agents[0], "compactions")) == 3
    assert not sim.rejections


def test_a_new_thread_is_declined_and_an_old_one_passes(bare, raw):
    declined = bare.http.post("/v1/messages", json=HELLO | {"thread": {"type": "create"}}, headers=AUTH)
    assert (declined.status_code, raw.calls) == (400, [])
    assert declined.json()["error"]["details"] == {"error_code": "thread_unsupported_request"}
    later = HELLO | {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
    passed = bare.http.post("/v1/messages", json=later, headers=AUTH | NOW)
    assert (passed.status_code, raw.calls[0].body) == (200, passed.request.content)


@pytest.mark.parametrize(
    "field", [{"compaction": {"type": "summarize"}}, {"resumption": {"token": "t"}}, {"fallback_credit_token": "t"}]
)
def test_a_request_that_the_server_checks_gets_old_edits_and_no_new_ones(compacted, start, raw, sim, field):
    compacted.work(15, headers=OFF)
    compacted.send(OFF)
    compacted.proxy = start(upstream=raw.url)
    compacted.fields |= field
    compacted.send(NOW)
    assert [json.loads(call.body) for call in raw.calls] == [sim.turns[-1].body | field]


def test_a_server_s_compaction_block_stays_first_and_its_settings_pass(agent, start, raw):
    agent.work(20, headers=OFF)
    block = {"role": "assistant", "content": [{"type": "compaction", "content": "Earlier.", "signature": "c2ln"}]}
    agent.history[:1] = [block, user("Go on.")]
    agent.fields["context_management"] = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    agent.proxy = start(upstream=raw.url)
    agent.send()
    sent = json.loads(raw.calls[-1].body)
    assert agent.stages
    assert (sent["messages"][0], sent["context_management"]) == (block, agent.fields["context_management"])


def test_cache_markers_are_added_for_a_client_that_sends_none(start, sim):
    agent = start(add_cache_markers=True).agent(marks=False, system=filler("rules", 6000))
    agent.work(5)
    assert sim.turns[-1].usage.read == sim.turns[-2].usage.prompt
    agent.work_until_compacted()
    agent.work_until_compacted()
    assert sim.turns[-1].usage.read > 1024  # the system prompt outlives a compaction
    assert not sim.rejections


@pytest.mark.parametrize(
    ("fields", "headers"),
    [({}, {}), ({"marks": False}, OFF), ({"marks": False, "cache_control": {"type": "ephemeral"}}, {})],
)
def test_no_marker_is_added_beside_the_client_s_own_or_when_off(start, fields, headers):
    agent = start(add_cache_markers=True).agent(**fields)
    agent.work(2, headers=headers)
    assert unchanged(agent)


def test_shadow_forwards_unchanged_and_records_what_it_would_have_done(start, sim):
    agent = start(shadow=True).agent()
    for _ in range(35):
        agent.work(1)
        assert unchanged(agent)
        assert not agent.stages
    agent.work(1, headers=NOW)
    compactions, last = rows(agent, "compactions"), rows(agent, "turns")[-1]
    assert 2 <= len(compactions) <= 6
    assert all(row["shadow"] for row in compactions)
    assert last["shadow_tokens"] < 8_000 < last["view_tokens"]
    assert not sim.summaries
    sim.script(Refusal(400, "prompt is too long"))
    assert agent.send().status_code == 400


def test_the_pinned_file_is_read_anew_and_may_go_missing(start, sim, tmp_path):
    rules = tmp_path / "rules.md"
    rules.write_text("Never push.")
    agent = start(pinned_file=rules, pinned_text="Be kind.").agent()

    def pinned_after_a_compaction():
        agent.work(5)
        agent.work(1, headers=NOW)
        return re.findall(r"Be kind|Never \w+", flat(sim.turns[-1].messages))

    assert pinned_after_a_compaction() == ["Be kind", "Never push"]
    rules.write_text("Never merge.")
    agent.work(1)
    assert "Never push" in flat(sim.turns[-1].messages)
    assert pinned_after_a_compaction() == ["Be kind", "Never merge"]
    rules.unlink()
    assert pinned_after_a_compaction() == ["Be kind"]


def test_markers_name_files_that_hold_the_originals(start, sim, tmp_path):
    agent = start(files_dir=tmp_path / "files").agent()
    agent.work(1, chars=250_000, headers={"x-compact-session": "..hidden"})
    agent.work(1)
    [path] = re.findall(r"\(file (\S+)\)", flat(sim.turns[-1].messages))
    assert Path(path).parent.parent == tmp_path / "files"
    assert Path(path).read_text() == filler("src/file_1.py", 250_000)
    assert "Fix the build." in next(Path(path).parent.glob("transcript-*.md")).read_text()


def test_a_files_folder_that_cannot_be_written_does_not_stop_the_turn(start, tmp_path, caplog):
    agent = start(files_dir=tmp_path / "files").agent()
    agent.work(1)
    (tmp_path / "files").touch()
    agent.work_until_compacted()
    assert "could not be written" in caplog.text
