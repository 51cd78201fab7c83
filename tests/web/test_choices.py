import pytest

from proxy.messages.tokens import text_tokens
from tests.support import filler


def test_a_compaction_says_what_it_kept_or_left_out_and_why(proxy):
    agent = proxy.agent()
    agent.work_until_compacted()

    [compaction] = proxy.read(f"/sessions/{agent.session}/compactions")["data"]

    kept = [each for each in compaction["choices"] if (each["part"], each["outcome"]) == ("index", "kept")]
    assert [each["reason"] for each in kept] == ["it was read"]
    assert kept[0]["tokens"] > kept[0]["count"] > 0
    assert proxy.read(f"/sessions/{agent.session}/refs/{kept[0]['refs'][0]}")["role"] == "assistant"


def removed_by_a_cut(proxy, agent):
    agent.work(1, headers={"x-compact": "now"})
    return proxy.get(f"/sessions/{agent.session}/removed")


def test_what_was_removed_leaves_out_what_the_client_removed_itself(start):
    proxy = start(summary=False, budget_tokens=200_000)
    files = []
    for dropped in (0, 12):
        agent = proxy.agent(f"Job {dropped}", thinking=None)
        agent.work(20, chars=6_000)
        del agent.history[1 : 1 + dropped]
        files.append({item["name"]: item["tokens"] for item in removed_by_a_cut(proxy, agent).json()["data"]})
    whole, drifted = files

    assert "src/file_3.py" in whole and "src/file_3.py" not in drifted
    size = text_tokens(filler("src/file_15.py", 6_000))
    assert whole["src/file_15.py"] == pytest.approx(size, rel=0.25)
    assert drifted["src/file_15.py"] == pytest.approx(whole["src/file_15.py"], rel=0.03)


def test_what_was_removed_is_not_guessed_once_the_client_has_changed_what_an_earlier_cut_covered(start):
    proxy = start(summary=False, budget_tokens=200_000)
    agent = proxy.agent(thinking=None)
    agent.work(20)
    assert removed_by_a_cut(proxy, agent).status_code == 200
    agent.work(20)
    agent.history[4]["content"][0]["content"] = "[cleared]"

    refused = removed_by_a_cut(proxy, agent)
    assert (refused.status_code, "the client had changed messages" in refused.text) == (404, True)
