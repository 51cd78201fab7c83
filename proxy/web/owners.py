"""Whose session it is, in words for people."""

import re

from proxy.messages.errors import ApiError
from proxy.messages.voices import without_codes
from proxy.store.database import Database
from proxy.store.listing import tenants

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


def tenant_named(database: Database, name: str) -> str:
    """By its whole name, or as `short_tenant` or `owner` gives it."""
    known = tenants(database)
    if name in known:
        return name
    found = [each for each in known if name == short_tenant(each) or name.endswith(f" ({short_tenant(each)})")]
    if not found:
        raise ApiError(404, f"there is no tenant {name!r:.220}")
    if len(found) > 1:
        raise ApiError(400, f"{name!r:.220} could be {' or '.join(sorted(found))}; give the whole name")
    return found[0]


def file_name(*words: str, extension: str) -> str:
    """Safe in a header and on any file system."""
    safe = (re.sub(r"[^\w.@-]+", "-", word)[:FILE_NAME_CHARS].strip("-.") for word in words)
    return f"{'_'.join(filter(None, safe))}.{extension}"
