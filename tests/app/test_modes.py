"""Headers that name a session or a mode, and settings that name files."""

import re
from pathlib import Path

import pytest

from tests.app.support import rows
from tests.relay.support import NOW, OFF
from tests.support import filler, flat


@pytest.mark.parametrize("header", [{"x-compact": "later"}, {"x-compact-session": "a/b"}])
async def test_a_bad_header_is_named(proxy, sim, header):
    response = await proxy.agent().send(header)
    assert (response.status_code, sim.requests) == (400, [])
    assert next(iter(header)) in response.json()["error"]["message"]


async def test_sessions_are_named_by_header_or_follow_the_history(agent, proxy):
    assert len({response.headers["x-compact-session"] for response in agent.responses}) == 1
    theirs = {"x-claude-code-session-id": "main"}
    cases = [theirs, theirs | {"x-claude-code-agent-id": "sub"}, theirs | {"x-compact-session": "mine"}]
    assert [(await agent.send(each)).headers["x-compact-session"] for each in cases] == ["main", "main.sub", "mine"]


async def test_histories_that_share_a_session_keep_their_own_views(proxy, sim):
    agents = [proxy.agent(f"Task {name}.") for name in "ABC"]
    for _ in range(8):
        for name, agent in zip("ABC", agents, strict=True):
            await agent.work(1, chars=4_500, headers={"x-compact-session": "shared"})
            assert set(re.findall(r"Task (\w)\.", flat(sim.turns[-1].messages))) == {name}
    assert len(await rows(agents[0], "compactions")) == 3
    assert not sim.rejections


async def test_the_pinned_file_is_read_anew_and_may_go_missing(start, sim, tmp_path):
    rules = tmp_path / "rules.md"
    rules.write_text("Never push.")
    agent = (await start(pinned_file=rules, pinned_text="Be kind.")).agent()

    async def pinned_after_a_compaction():
        await agent.work(5)
        await agent.work(1, headers=NOW)
        return re.findall(r"Be kind|Never \w+", flat(sim.turns[-1].messages))

    assert await pinned_after_a_compaction() == ["Be kind", "Never push"]
    rules.write_text("Never merge.")
    await agent.work(1)
    assert "Never push" in flat(sim.turns[-1].messages)
    assert await pinned_after_a_compaction() == ["Be kind", "Never merge"]
    rules.unlink()
    assert await pinned_after_a_compaction() == ["Be kind", "Never merge"]


async def test_markers_name_files_that_hold_the_originals(start, sim, tmp_path):
    agent = (await start(files_dir=tmp_path / "files")).agent()
    await agent.work(1, chars=250_000, headers={"x-compact-session": "..hidden"})
    await agent.work(1)
    [path] = re.findall(r"\(file (\S+)\)", flat(sim.turns[-1].messages))
    assert Path(path).parent.parent == tmp_path / "files"
    assert Path(path).read_text() == filler("src/file_1.py", 250_000)
    assert "Fix the build." in next(Path(path).parent.glob("transcript-*.md")).read_text()


async def test_shadow_mode_forwards_the_client_s_bytes_and_names_no_stages(start, sim):
    agent = (await start(shadow=True)).agent()
    agent.work_directly(25)
    await agent.work(1)
    assert (sim.turns[-1].raw, agent.stages) == (agent.responses[-1].request.content, "")
    [compaction], [turn] = await rows(agent, "compactions"), await rows(agent, "turns")
    assert compaction["shadow"]
    assert turn["shadow_tokens"] < 8_000 < turn["view_tokens"]


async def test_off_forwards_the_client_s_bytes(proxy, sim):
    agent = proxy.agent()
    agent.work_directly(25)
    await agent.work(1, headers=OFF)
    assert sim.turns[-1].raw == agent.responses[-1].request.content
