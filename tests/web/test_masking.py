"""Keys in a conversation are masked for those who only look. Each key here is made up, and put together at run time."""

import json

import pytest

from proxy.messages.masking import masked
from proxy.simulator import call
from tests.support import ADMIN, KEY, flat

READ = "test-reader"
BODY = "A1b2C3d4E5f6G7h8J9k0L1m2N3p4Q5r6S7t8"
STARTS = [
    "sk-ant-api03-",
    "sk-proj-",
    "sk-",
    "ghp_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "sk_live_",
    "whsec_",
    "AIza",
    "ya29.",
    "npm_",
    "hf_",
    "ABSK",
    "SG.",
]
KEYS = [
    *(start + BODY for start in STARTS),
    "AK" + "IA" + BODY.upper()[:16],
    f"aws_secret_access_key = {BODY}",
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    f"Authorization: Bearer {BODY}",
    f"postgres://app:{BODY}@db/orders",
    "-----BEGIN RSA PRIVATE" + f" KEY-----\n{BODY}\n{BODY}\n-----END RSA PRIVATE KEY-----",
]


def shows(text):
    return any(BODY[at : at + 6].upper() in text.upper() for at in range(len(BODY) - 5))


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
@pytest.mark.parametrize("form", ["{}", "KEY={} and so on", "\x1b[31m{}\x1b[0m", "密钥是{}。"])
def test_a_key_is_masked_in_place(key, form):
    for text in form.format(key), json.dumps("line\n" + form.format(key), ensure_ascii=False):
        assert not shows(masked(text)) and len(masked(text)) == len(text)


def test_ordinary_text_is_left_alone():
    text = "The task-runner-configuration-2024 of a bearer instrument, at https://example.com:8080/a@b in ASIA."
    assert masked(text) == text


@pytest.fixture
def agent(start):
    agent = start(read_token=READ).agent(f"{'Rotate it. ' * 10}{KEYS[0]}", system=f"Use {KEYS[1]}.")
    agent.turn(call("bash", command=f"login {KEYS[3]}", aws_secret_access_key=BODY))
    agent.answer("\n".join(f"{'padding ' * 40}{key} quince" for key in KEYS))
    agent.work(3)
    agent.work(1, headers={"x-compact": "now"})
    agent.proxy.http.post(f"/sessions/{agent.session}/pins", json={"text": KEYS[0]}, headers={"x-api-key": KEY})
    return agent


def test_the_read_token_sees_no_key_on_any_route(agent):
    routes = [path for path, methods in agent.proxy.read("/openapi.json")["paths"].items() if "get" in methods]
    for route in routes:
        for format in "json", "jsonl", "markdown":
            path = route.format(id=agent.session, ref="m2")
            answer = agent.proxy.get(path, READ, q="quince", format=format, speech=True)
            assert answer.status_code == 200 and not shows(answer.text), route
    assert "sk-ant-***" in agent.proxy.get(f"/sessions/{agent.session}/transcript", READ).text
    assert not agent.proxy.read("/search", READ, q=KEYS[3])["data"]  # or a guess at one could be tested
    matches = f"/sessions/{agent.session}/refs/m1/matches"
    assert [len(agent.proxy.read(matches, key, q=KEYS[3])["data"]) for key in (READ, KEY)] == [0, 1]


@pytest.mark.parametrize("key", [KEY, ADMIN])
def test_the_owner_and_the_admin_get_masked_titles_and_snippets_and_exact_transcripts(agent, key):
    hits = agent.proxy.read("/search", key, q=KEYS[3])["data"] + agent.proxy.read("/search", key, q="quince")["data"]
    assert len(hits) == 3 and not shows(flat([hits, agent.proxy.read("/sessions", key)]))
    assert agent.proxy.read(f"/sessions/{agent.session}/transcript", key)["messages"] == agent.history[:-1]
    assert all(json.dumps(each)[1:-1] in flat(agent.sim.turns[1].body) for each in KEYS)


def test_a_secret_that_only_its_field_gives_away_is_masked_in_snippets(start):
    agent, secret = start(read_token=READ).agent(), f"{BODY[:10]}/abcdefg+{BODY[10:]}"
    agent.turn(call("login", aws_secret_access_key=secret))
    [hit] = agent.proxy.read("/search", q=BODY[10:])["data"]
    assert hit["snippet"] == "*" * len(secret) and not agent.proxy.read("/search", READ, q=BODY[10:])["data"]
