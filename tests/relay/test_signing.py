"""`--sign-aws`, with made-up credentials and an upstream that checks each signature by AWS's published method."""

import hashlib
import hmac
import json
import re
import sys
from urllib.parse import quote

import anthropic
import boto3
import pytest

from proxy.settings import BadSettings
from proxy.simulator import Refusal, call, thinking
from tests.cli.support import cli
from tests.relay.clouds import ARN, PATHS, CloudAgent
from tests.relay.support import HELLO, NOW, recall
from tests.support import flat

KEY_ID, SECRET, REGION = "AKIAMADEUPFORTHEPROXY", "made-up-secret", "eu-west-1"
CLIENT_KEYS = {"aws_access_key_id": "AKIAMADEUPFORACLIENT", "aws_secret_access_key": "another-secret"}
BODY = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 100, "messages": HELLO["messages"]}
AUTHORIZATION = re.compile(rf"AWS4-HMAC-SHA256 Credential={KEY_ID}/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def verified(request):
    if not (found := AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))):
        return Refusal(403, "not signed with the proxy's key")
    scope, names, signature = found.groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    parts = request.method, quote(request.path), request.query, headers, names, hashlib.sha256(request.raw).hexdigest()
    digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in *scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}":
        key = hmac.digest(key, part.encode(), "sha256")
    is_right = key.hex() == signature and f"/{REGION}/bedrock/" in scope and "host" in names
    return None if is_right else Refusal(403, "the signature does not match")


@pytest.fixture(autouse=True)
def aws(clean_environment, monkeypatch, tmp_path, sim):
    sim.rule = verified
    variables = {"ACCESS_KEY_ID": KEY_ID, "SECRET_ACCESS_KEY": SECRET, "SESSION_TOKEN": "made-up", "REGION": REGION}
    variables |= dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], str(tmp_path / "none"))
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def proxy(start):
    return start(sign_aws=True)


def test_turns_summaries_and_hidden_rounds_are_all_signed(proxy, sim, stream):
    agent = CloudAgent(proxy, "bedrock", stream)
    agent.work(6)
    agent.turn([thinking(), recall(ref="m2")], [call("read", path="a.py")], headers=NOW)
    assert "[Compacted]" in flat(sim.turns[-1].messages)
    assert (len(sim.summaries), len(sim.turns), {each.status for each in sim.requests}) == (1, 8, {200})


def test_the_sdk_s_own_signature_gives_way_to_ours(proxy, sim):
    keys = {"aws_access_key": "AKIAMADEUPFORACLIENT", "aws_secret_key": "another-secret", "aws_session_token": "its"}
    with anthropic.AnthropicBedrock(base_url=proxy.url, aws_region="us-east-1", max_retries=0, **keys) as client:
        assert client.messages.create(**HELLO | {"model": ARN}).content
    assert sim.turns[-1].headers["x-amz-security-token"] == "made-up"


def test_boto3_gets_through(proxy, sim):
    client = boto3.Session(**CLIENT_KEYS).client("bedrock-runtime", REGION, endpoint_url=proxy.url)
    sim.script("Whole.", "Streamed.")
    assert b"Whole." in client.invoke_model(modelId=ARN, body=json.dumps(BODY))["body"].read()
    events = client.invoke_model_with_response_stream(modelId=ARN, body=json.dumps(BODY))["body"]
    deltas = [json.loads(event["chunk"]["bytes"]).get("delta", {}) for event in events]
    assert "".join(delta.get("text", "") for delta in deltas) == "Streamed."
    client.close()


def test_a_wrong_secret_is_upstream_s_refusal(start, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    response = start(sign_aws=True).http.post(PATHS["bedrock", False], json=BODY)
    assert (response.status_code, "does not match" in response.text) == (403, True)


@pytest.mark.parametrize("headers", [{"origin": "null"}, {"sec-fetch-site": "cross-site"}, {"host": "rebound.test"}])
def test_nothing_that_a_web_page_could_send_is_signed(proxy, sim, headers):
    assert proxy.http.post(PATHS["bedrock", False], json=BODY, headers=headers).status_code == 403
    assert proxy.http.get("/inference-profiles", headers=headers).status_code == 403
    assert not sim.requests


def test_a_client_s_made_up_key_reads_nothing(proxy):
    proxy.http.post(PATHS["bedrock", False], json=BODY, headers={"x-api-key": "any"}).raise_for_status()
    assert proxy.get("/sessions", "any").status_code == 401


@pytest.mark.parametrize(
    ("unset", "settings", "why"),
    [
        ([], {"host": "0.0.0.0"}, "set host to 127.0.0.1"),
        ([], {"upstream": "https://api.anthropic.com"}, "takes no AWS signature"),
        (["AWS_REGION"], {}, "needs a region"),
        (["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], {}, "no AWS credentials"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(start, monkeypatch, unset, settings, why):
    for name in unset:
        monkeypatch.delenv(name)
    with pytest.raises(BadSettings, match=why):
        start(sign_aws=True, **settings)


def test_run_points_boto3_and_the_sdk_at_the_proxy(upstream, sim, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", upstream)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", upstream)
    code = f"""
import anthropic, boto3, os
assert os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"].startswith("http://127.0.0.1:")
anthropic.AnthropicBedrock().messages.create(**{HELLO})
boto3.client("bedrock-runtime", "{REGION}").invoke_model(modelId="m", body={json.dumps(BODY)!r})
"""
    done = cli("run", "--sign-aws", "--data-dir", tmp_path / "data", "--", sys.executable, "-c", code)
    assert "2 turns" in done.stderr
    assert [each.status for each in sim.turns] == [200, 200]
