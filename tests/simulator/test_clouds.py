"""The simulator is as strict as the clouds about their forms. The SDK's clients for them meet it in tests/relay."""

import httpx
import pytest

from proxy.simulator import user
from tests.relay.clouds import BEDROCK, PATHS, VERTEX

BODY = {"anthropic_version": "2026-10-21", "max_tokens": 100, "messages": [user("Hi")]}


@pytest.mark.parametrize(
    ("path", "changes", "words"),
    [
        (PATHS["vertex", False], {"model": "m"}, "model: Extra inputs"),
        (PATHS["vertex", False], {"stream": True}, "stream: it must be true"),
        (PATHS["vertex", True], {}, "stream: it must be true"),
        (PATHS["vertex", False], {"anthropic_version": None}, "anthropic_version: Field required"),
        (f"{VERTEX}/count-tokens:rawPredict", {}, "`model`"),
        (PATHS["bedrock", False], {"model": "m"}, "model: Extra inputs"),
        (PATHS["bedrock", True], {"stream": True}, "stream: Extra inputs"),
        (PATHS["bedrock", False], {"anthropic_version": None}, "anthropic_version: Field required"),
        (f"{BEDROCK}/count-tokens", {}, "input.invokeModel.body"),
    ],
)
async def test_a_body_in_another_form_is_refused(sim, path, changes, words):
    body = {name: value for name, value in (BODY | changes).items() if value}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(sim)) as http:
        response = await http.post(f"http://127.0.0.1{path}", json=body)
    said = response.json() if path.startswith("/model/") else response.json()["error"]
    assert (response.status_code, sim.rejections.total()) == (400, 1) and words in said["message"]
