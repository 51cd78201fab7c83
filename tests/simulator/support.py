import json

import pytest

from proxy.simulator import Refusal

READ = {"name": "read", "input_schema": {"type": "object"}}
MARKER = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}


def request(*messages, **fields):
    return json.dumps({"model": "simulated", "max_tokens": 100, "messages": messages, **fields}).encode()


def refusal(api, raw, betas=""):
    with pytest.raises(Refusal) as caught:
        api.accept(raw, betas)
    return caught.value
