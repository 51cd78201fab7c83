"""Whose session it is, in words for people."""

import re

from proxy.messages.voices import without_codes

KEY_TENANT = re.compile(r"(key_[0-9a-f]{8})[0-9a-f]{24}")
OPAQUE = re.compile(r"[0-9a-f-]{20}", re.IGNORECASE)  # a hash or a UUID tells a reader nothing
USER_CHARS = 60
FILE_NAME_CHARS = 80  # of the id, and of the owner


def short_tenant(tenant: str) -> str:
    return found[1] if (found := KEY_TENANT.fullmatch(tenant)) else tenant


def owner(tenant: str, user: str | None) -> str:
    """The tenant is always in it, since a client can name any user."""
    name = " ".join(without_codes(user or "").split())
    return f"{name[:USER_CHARS]} ({short_tenant(tenant)})" if name and not OPAQUE.search(name) else short_tenant(tenant)


def file_name(*words: str, extension: str) -> str:
    """Safe in a header and on any file system."""
    safe = (re.sub(r"[^\w.@-]+", "-", word)[:FILE_NAME_CHARS].strip("-.") for word in words)
    return f"{'_'.join(filter(None, safe))}.{extension}"
