"""`--sign-aws`: signs each call upstream with this process's AWS credentials, as the last step before the network."""

import asyncio
import os
import re

import httpx

from proxy.messages.errors import ApiError
from proxy.settings import ANTHROPIC_HOST, BadSettings, Settings, amended

# An address names its service and its region, also that of a private or a FIPS endpoint.
AWS_HOST = re.compile(
    r"\b(bedrock-runtime|bedrock-mantle|aws-external-anthropic)(?:-fips)?\.([a-z]+(?:-[a-z]+)+-\d+)\."
)
REGION = re.compile(r"[a-z0-9-]+")
CLIENT_IDENTITY = ("authorization", "x-api-key", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")

try:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session
except ImportError:
    raise BadSettings("setting sign_aws: it needs the package's extra: install compact-proxy[aws]") from None


def with_bedrock_upstream(settings: Settings) -> Settings:
    """Unless an upstream is set, it is Bedrock in the region that AWS's own clients would take."""
    if "upstream" in settings.model_fields_set:
        return settings
    return amended(settings, upstream=f"https://bedrock-runtime.{own_region()}.amazonaws.com")


class Signing(httpx.AsyncBaseTransport):
    def __init__(self, network: httpx.AsyncBaseTransport, upstream: str) -> None:
        self._network, host = network, httpx.URL(upstream).host
        if host == ANTHROPIC_HOST:
            raise BadSettings("setting sign_aws: the upstream is Anthropic's own API, which takes no AWS signature")
        service, self._region = found.groups() if (found := AWS_HOST.search(host)) else ("bedrock", own_region())
        self._service = service.removesuffix("-runtime")
        try:
            credentials = Session().get_credentials()
        except (BotoCoreError, ClientError) as error:
            raise BadSettings(f"setting sign_aws: {error}") from None
        if credentials is None:
            raise BadSettings("setting sign_aws: no AWS credentials were found; set AWS_PROFILE, or give it a role")
        self._credentials = credentials

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        for name in CLIENT_IDENTITY:
            request.headers.pop(name, None)
        try:
            signature = await asyncio.to_thread(self._signature, request)  # renewing a role's credentials blocks
        except Exception as error:  # each source of credentials has errors of its own, and some quote a secret
            raise ApiError(502, f"its AWS credentials could not be renewed ({type(error).__name__})") from None
        request.headers.update(signature)
        return await self._network.handle_async_request(request)

    async def aclose(self) -> None:
        await self._network.aclose()

    def _signature(self, request: httpx.Request) -> dict[str, str]:
        """AWS wants the host and its own headers signed. A gateway on the way may rewrite the others."""
        covered = {name: value for name, value in request.headers.items() if name.startswith(("host", "x-amz"))}
        signed = AWSRequest(request.method, str(request.url), covered, request.content)
        SigV4Auth(self._credentials.get_frozen_credentials(), self._service, self._region).add_auth(signed)
        return dict(signed.headers)


def own_region() -> str:
    """Anthropic's SDK and Claude Code read AWS_REGION, and botocore does not."""
    try:
        region = os.environ.get("AWS_REGION") or Session().get_config_variable("region")
    except BotoCoreError as error:
        raise BadSettings(f"setting sign_aws: {error}") from None
    if not REGION.fullmatch(region or ""):
        raise BadSettings("setting sign_aws: it needs a region, such as us-east-1, in AWS_REGION or the AWS profile")
    return str(region)
