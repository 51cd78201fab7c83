"""Whose session it is, in words for people."""

import re
from collections.abc import Sequence

from proxy.messages.errors import ApiError
from proxy.messages.prose import without_codes
from proxy.messages.request import user_named
from proxy.store.database import Database
from proxy.store.reading import Reader, only_tenant, tenants, tenants_of

KEY_TENANT = re.compile(r"(key_[0-9a-f]{8})[0-9a-f]{24}")
USER_CHARS, START_CHARS = 48, 12  # a UUID fits; a longer id is most often a hash, whose start is enough
FILE_NAME_CHARS = 80  # of the id, and of the owner


def short_tenant(tenant: str) -> str:
    return found[1] if (found := KEY_TENANT.fullmatch(tenant)) else tenant


def owner(tenant: str, users: Sequence[str]) -> str:
    """The first user and the tenant. The tenant is always named, since a client can claim any user."""
    if not users:
        return short_tenant(tenant)
    name = " ".join(without_codes(users[0]).split())
    name = name if len(name) <= USER_CHARS else f"{name[:START_CHARS]}…"
    return f"{name}{' and others' if users[1:] else ''} ({short_tenant(tenant)})"


def user_reader(database: Database, tenant: str | None, named: str | None) -> Reader:
    """A reader of one end user's data, if one is named. The same id under two tenants is two people."""
    if named is None:
        return Reader(database, tenant)
    user = user_named(named)
    return Reader(database, tenant or only_tenant(tenants_of(database, user), f"user {user!r:.220}"), user)


def tenant_named(database: Database, name: str) -> str:
    """Finds a tenant by its whole name, or as `short_tenant` or `owner` writes it."""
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
