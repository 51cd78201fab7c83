"""Whether and when to make the same call again, by the rules that the SDKs follow."""

from proxy.messages.errors import ErrorReply


def retry_after(error: ErrorReply) -> float | None:
    """The seconds that upstream asks us to wait, or 0 if it names none. None if asking again is of no use."""
    headers = {name.lower(): value.strip() for name, value in error.headers}
    if not {b"true": True, b"false": False}.get(headers.get(b"x-should-retry", b""), error.transient):
        return None
    for name, unit in (b"retry-after-ms", 0.001), (b"retry-after", 1):
        if headers.get(name, b"").replace(b".", b"", 1).isdigit():
            return float(headers[name]) * unit
    return 0
