"""What is recorded of a request beside its prompt. It is a fixed list, since other fields can hold credentials."""

from urllib.parse import urlsplit

from proxy.messages.codec import decode, encode
from proxy.messages.request import Request
from proxy.planner.record import Envelope
from proxy.relay.routes import HEADER_FIELDS
from proxy.relay.wire import Incoming

HEADERS = (b"anthropic-beta", b"anthropic-workspace-id", b"anthropic-user-profile-id")
FIELDS = ("inference_geo", "billing_policy", "service_tier", "thinking", *HEADER_FIELDS)


def envelope(base_url: str, incoming: Incoming, request: Request) -> Envelope:
    headers = {
        name.decode(): b",".join(values).decode(errors="replace")
        for name in HEADERS
        if (values := [value for each, value in incoming.headers if each == name])
    }
    fields = decode(encode({name: request.fields[name] for name in FIELDS if name in request.fields}))
    if effort := (request.options.output_config or {}).get("effort"):
        fields["output_config"] = {"effort": effort}
    return Envelope(origin_of(base_url), incoming.route.target.partition("?")[0], headers, fields)


def origin_of(base_url: str) -> str:
    """Without a password, or the path, which at a gateway can hold a token."""
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
