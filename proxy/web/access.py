"""Whose request it is, and what they may do. A credential is hashed here and goes no further."""

import hmac
import logging
import os
import secrets
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Query, Request
from starlette.datastructures import Headers

from proxy.messages.errors import ApiError
from proxy.relay.services import Services
from proxy.relay.wire import SESSION_ID
from proxy.settings import SINGLE_TENANT, BadSettings, Settings, is_loopback, read_text
from proxy.web.shapes import Role

log = logging.getLogger(__name__)

# How tokens that rotate start: Google's, Anthropic's own, AWS's short-term keys, and JSON web tokens such as Entra's.
ROTATING = (b"ya29.", b"sk-ant-oat", b"bedrock-api-key-", b"aws-external-anthropic-api-key-", b"eyJ")
GATEWAY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "via")
ROTATES = (
    "A request came with a token that rotates. Each new token is a new tenant: its conversation is compacted afresh, "
    "misses the cache, and cannot read its earlier session. Use --tenant-by single, or --tenant-by header"
)


def admin_token(settings: Settings) -> str:
    """The token that is set, or else the one in the data folder, which is made on first use."""
    if settings.admin_token:
        return settings.admin_token.get_secret_value()
    path = settings.token_file
    if not path.exists():
        _create(path, secrets.token_urlsafe(24))
    if not (token := read_text(path, "admin token").strip()):
        raise BadSettings(f"admin token {path}: the file is empty; remove it to have a new one made")
    return token


def _create(path: Path, token: str) -> None:
    """Writes a temporary file and links it into place, so that proxies which start together get the same token."""
    partial = path.with_name(f".{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.touch(mode=0o600)
        partial.write_text(token + "\n")
        os.link(partial, path)
    except OSError as error:
        if not path.is_file():
            raise BadSettings(f"setting data_dir: {path} cannot be written: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()


class Access:
    def __init__(self, services: Services) -> None:
        self._services, self._settings = services, services.settings
        self._admin = admin_token(services.settings).encode()
        read_token = services.settings.read_token
        self._reader = read_token.get_secret_value().encode() if read_token else None
        # When the proxy signs, upstream never sees the client's credential, so the credential proves nothing.
        self.goes_by_credential = self._settings.tenant_by in ("auto", "credential") and not self._settings.sign_aws
        self._warned = False
        if self._reader == self._admin:
            raise BadSettings("setting read_token: it is the same as admin_token, so its holder could erase everything")

    def role(self, headers: Headers) -> Role:
        """A request with the read token is a reader's, whatever other credentials it has."""
        credentials = _credentials(headers)
        if self._reader and any(hmac.compare_digest(each, self._reader) for each in credentials):
            return "reader"
        return "admin" if any(hmac.compare_digest(each, self._admin) for each in credentials) else "tenant"

    def tenant(self, headers: Headers) -> str:
        """Whose turn this is."""
        if self._settings.tenant_by == "header":
            name = self._settings.tenant_header
            if len(given := headers.getlist(name)) != 1 or not SESSION_ID.fullmatch(given[0]):
                raise ApiError(400, f"the {name} header must name the tenant once, in printable ASCII with no /")
            return given[0]
        if not self.goes_by_credential or self._shares_tenant(headers):
            return SINGLE_TENANT
        if _rotates(headers) and not self._warned:
            self._warned = True
            log.warning(ROTATES)
        return self.credential(headers)

    def credential(self, headers: Headers) -> str:
        """A hash of every credential sent, since a gateway's users may share a dummy key in one of the headers."""
        hashed = hmac.digest(self._services.database.tenant_key, b"\n".join(_credentials(headers)), "sha256")
        return f"key_{hashed.hex()[:32]}"

    def readable_tenant(self, headers: Headers) -> str | None:
        """The tenant whose data these headers may read; None for the admin and read tokens, which read all."""
        if self.role(headers) != "tenant":
            return None
        if not self.goes_by_credential or self._shares_tenant(headers):
            raise ApiError(
                401, "only the admin token or the read token reads here; send it as x-api-key or as a bearer token"
            )
        if not _credentials(headers):
            raise ApiError(
                401, "send the key that made the session, or the admin token, as x-api-key or as a bearer token"
            )
        return self.credential(headers)

    def _shares_tenant(self, headers: Headers) -> bool:
        """On loopback, all tokens that rotate are taken for one person's, unless they come through a gateway."""
        is_local = is_loopback(self._settings.host) and not any(name in headers for name in GATEWAY_HEADERS)
        return self._settings.tenant_by == "auto" and is_local and _rotates(headers)


def chosen_tenant(
    request: Request, tenant: Annotated[str | None, Query(max_length=500, pattern=r"^[^\x00]*$")] = None
) -> str | None:
    """A token that reads every tenant may narrow its reading to one."""
    if "user_id" in request.query_params:  # the SDK's name for it; ignoring that would give every user's data
        raise ApiError(400, "there is no parameter user_id; use user")
    allowed: str | None = request.app.state.access.readable_tenant(request.headers)
    if allowed is not None and tenant not in (None, allowed):
        raise ApiError(404, f"there is no tenant {tenant!r}")
    return allowed or tenant


Tenant = Annotated[str | None, Depends(chosen_tenant)]


def _rotates(headers: Headers) -> bool:
    """Do all the credentials rotate? If a lasting key comes with a token, the key tells tenants apart."""
    credentials = _credentials(headers)
    return bool(credentials) and all(each.startswith(ROTATING) for each in credentials)


def _credentials(headers: Headers) -> list[bytes]:
    given = headers.getlist("x-api-key") + headers.getlist("api-key")  # the second is Azure's
    given += [value[7:] if value.lower().startswith("bearer ") else value for value in headers.getlist("authorization")]
    return sorted({value.strip().encode("latin-1") for value in given} - {b""})
