"""The calls that `check` and `audit` make with the user's own key: where they go, and what they cost."""

import asyncio
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Self
from urllib.parse import quote, urlsplit

import msgspec

from proxy.cli.run.routes import BEDROCK, BEDROCK_KEY, VERTEX, Cloud, Redirect, Variables, routes
from proxy.cli.terminal import Failure, agrees, can_ask, count, known_sum, one_line, tell
from proxy.messages.blocks import resendable
from proxy.messages.codec import Json, decode
from proxy.messages.errors import CREDENTIAL_REFUSED, NOT_A_MESSAGE, ApiError, ErrorReply, overflow
from proxy.messages.models import model_named
from proxy.messages.request import is_login
from proxy.messages.usage import Usage
from proxy.planner.prices import Prices
from proxy.relay.routes import route_of
from proxy.relay.upstream import FRAMING, Upstream, network, origin_of, readable
from proxy.settings import HEADER_NAME, Settings, with_inherited_upstream

PAUSES = (1.0, 4.0)  # seconds before each new try, while upstream is busy
PAYMENT_REQUIRED = 402
QUOTED_CHARS = 300
LEAST_SECRET_CHARS = 4  # hiding shorter words would only garble the message


class NoResult(Failure):
    """There is no answer to judge by. `why` is in our own words, so it is safe to publish. `said` is upstream's."""

    def __init__(self, why: str, said: str = "") -> None:
        super().__init__(f"{why}: {said}" if said else why)
        self.why, self.said = why, said


class Refused(NoResult):
    """Upstream refused a request for what it held, so sending it again would not help."""

    def __init__(self, error: ErrorReply, said: str) -> None:
        what = "key" if error.status in CREDENTIAL_REFUSED else "request"
        super().__init__(f"upstream refused the {what} (status {error.status})", said)
        self.status, self.body, self.overflow = error.status, error.body, overflow(error.status, error.body)


@dataclass(frozen=True)
class Destination:
    route: str  # anthropic, vertex or bedrock
    settings: Settings  # with its upstream
    model: str
    path: str  # for a message that is not streamed
    headers: dict[str, str]
    fields: Json = field(default_factory=dict)  # what this route takes in the body, in place of headers


def claude_codes_route() -> str:
    switched = (cloud.word.lower() for cloud in (VERTEX, BEDROCK) if Variables([]).is_on(cloud.switch))
    return next(switched, "anthropic")


def destination(route: str, settings: Settings, model: str) -> Destination:
    """The address and the key that the SDK's client for this route would take from the environment."""
    if route == "vertex":
        headers = _headers(["ANTHROPIC_AUTH_TOKEN"])
        project, region = _path_part("ANTHROPIC_VERTEX_PROJECT_ID"), _path_part("CLOUD_ML_REGION")
        cloud = _cloud_at(VERTEX, settings)
        models = f"{cloud.path}/projects/{project}/locations/{region}/publishers/anthropic/models"
        path = f"{models}/{quote(model, safe='@')}:rawPredict"
        return Destination(route, cloud.settings, model, path, headers, {"anthropic_version": "vertex-2023-10-16"})
    if route == "bedrock":
        headers = _headers([BEDROCK_KEY, "ANTHROPIC_AUTH_TOKEN"])
        cloud = _cloud_at(BEDROCK, settings)
        fields: Json = {"anthropic_version": "bedrock-2023-05-31"}
        if betas := headers.get("anthropic-beta"):
            fields["anthropic_beta"] = [beta.strip() for beta in betas.split(",")]
        return Destination(route, cloud.settings, model, f"/model/{quote(model, safe=':')}/invoke", headers, fields)
    settings = with_inherited_upstream(settings)
    headers = {"anthropic-version": "2023-06-01"} | _headers(["ANTHROPIC_AUTH_TOKEN"], "ANTHROPIC_API_KEY")
    return Destination(route, settings, model, "/v1/messages", headers)


def _path_part(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise Failure(f"Vertex's path needs {variable}, which is not set")
    return quote(value, safe="")


def _cloud_at(cloud: Cloud, settings: Settings) -> Redirect:
    """The upstream that `run` would choose for this cloud."""
    variable = cloud.base_url
    if "upstream" in settings.model_fields_set:
        return Redirect(variable, settings, True, cloud.path)
    notes: list[str] = []
    found = next((each for each in routes(settings, None, notes.append) if each.variable == variable), None)
    if not found:
        raise Failure(f"the cloud's address is not known: {'; '.join(notes) or f'set {variable}, or give --upstream'}")
    return found


def _headers(tokens: Sequence[str], key_variable: str | None = None) -> dict[str, str]:
    """The headers that the SDK makes of the variables. A gateway's key may be among the custom ones alone."""
    found, given = [], {name: value.strip() for name, value in os.environ.items()}
    if key_variable and given.get(key_variable):
        found.append((key_variable, "x-api-key", given[key_variable]))
    if variable := next(filter(given.get, tokens), None):
        found.append((variable, "authorization", f"Bearer {given[variable]}"))
    for line in given.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            found.append(("ANTHROPIC_CUSTOM_HEADERS", name.strip().lower(), value.strip()))
    for variable, name, value in found:
        if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise Failure(f"{variable} holds a character that cannot go in a header")
        if is_login(value):
            raise Failure(f"{variable} holds a subscription login, on which we make no call; use an API key")
    if all(name.startswith("anthropic-") for _, name, _ in found):
        raise Failure(f"there is no key: set {' or '.join(filter(None, [key_variable, *tokens]))}")
    return {name: value for _, name, value in found}


def confirm(plan: str) -> None:
    """States the plan, and ends the command unless the user agrees to it."""
    if not can_ask():
        raise Failure(f"{plan} Nothing was sent: there is no terminal to ask on, so add --yes.")
    tell(plan)
    if not agrees("Go on?"):
        raise Failure("nothing was sent")


class Api:
    """A blocking client for one destination, over the proxy's own connections. It counts what its calls use."""

    def __init__(self, to: Destination, premium: float = 1) -> None:
        url = str(to.settings.upstream).rstrip("/")
        self.to, self.origin, self.policy = to, origin_of(url), to.settings.policy(to.model)
        self.usages: list[Usage] = []
        self._prices = Prices(to.model, self.policy, premium)
        self._route = route_of(to.path)
        self._route.header_fields = to.fields
        values = [value for name, value in to.headers.items() if name != "anthropic-version"]
        words = [urlsplit(url).password or "", *urlsplit(url).path.split("/"), *" ".join(values).split()]
        self._secrets = sorted((word for word in words if len(word) >= LEAST_SECRET_CHARS), key=len, reverse=True)
        ours = {"content-type": "application/json", "user-agent": f"compact-proxy/{version('compact-proxy')}"}
        pairs = [(name.encode(), value.encode()) for name, value in (to.headers | ours).items()]
        self._headers = readable([pair for pair in pairs if pair[0] not in FRAMING])
        self._upstream = Upstream(url, to.settings.upstream_timeout, network(url))
        self._loop = asyncio.Runner()

    def __enter__(self) -> Self:
        # The relay logs each failed call. With no handler, Python would print that beside our own line.
        logging.getLogger("proxy").addHandler(logging.NullHandler())
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.run(self._upstream.close())
        self._loop.close()

    def message(self, body: bytes, purpose: str | None = None) -> Json:
        """A reply whose content can be sent back, and whose calls can be answered. Else it raises `NoResult`."""
        pauses, (target, body) = list(PAUSES), self._route.own_call(body)
        while isinstance(answer := self._call("POST", target, body, purpose), ErrorReply):
            if not (answer.transient or answer.status == PAYMENT_REQUIRED):
                raise Refused(answer, self._said(answer))
            if not (answer.transient and pauses):
                raise NoResult(f"upstream could not serve the request (status {answer.status})", self._said(answer))
            time.sleep(pauses.pop(0))
        with suppress(*NOT_A_MESSAGE):
            reply: Json = decode(answer)
            if all(
                block["id"] and block["name"] for block in resendable(reply["content"]) if block["type"] == "tool_use"
            ):
                self.usages.append(Usage.read(reply.get("usage")))
                return reply
        raise NoResult("upstream's answer was not a message", self.origin)

    def window(self) -> int | None:
        """The model's window, from the Models API. The clouds have none, but their models' windows are published."""
        if self.to.route != "anthropic":
            return model_named(self.to.model).window
        match self._get(f"/v1/models/{quote(self.to.model, safe='')}"):
            case {"max_input_tokens": int(tokens)} if tokens > 0:
                return tokens
        return None

    def refuse_compact_proxy(self) -> None:
        """Another proxy would edit the requests that are being measured, and store them."""
        match self._get("/openapi.json"):
            case {"info": {"title": "compact-proxy"}}:
                raise Failure(f"{self.origin} is a compact-proxy: give the upstream behind it with --upstream")

    def cost(self, usages: list[Usage]) -> str:
        """These calls in tokens and dollars. Each is priced by itself, since a long prompt can cost more a token."""
        total, usd = sum(usages, Usage()), known_sum(map(self._prices.usd, usages))
        price = "the model's price is not known" if usd is None else f"${usd:,.{2 if usd >= 0.1 else 3}f}"
        return f"{total.prompt:,} input and {total.output:,} output tokens in {count(len(usages), 'request')}: {price}"

    def spent(self) -> str:
        return f"It used {self.cost(self.usages)}." if self.usages else "No call was answered."

    def figures(self) -> Json:
        """What every `--json` report has. It is meant to be published, so it holds no part of upstream's URL."""
        is_default = self.to.settings.upstream == Settings.model_fields["upstream"].default
        usd = known_sum(map(self._prices.usd, self.usages))
        return {
            "version": version("compact-proxy"),
            "upstream": "default" if is_default else "other",
            "route": self.to.route,
            "requests": len(self.usages),
            "tokens": msgspec.structs.asdict(sum(self.usages, Usage())),
            "cost_usd": None if usd is None else round(usd, 4),
        }

    def _get(self, target: str) -> object:
        answer = self._call("GET", target, b"")
        try:
            return None if isinstance(answer, ErrorReply) else decode(answer)
        except NOT_A_MESSAGE:
            return None

    def _call(self, method: str, target: str, body: bytes, purpose: str | None = None) -> bytes | ErrorReply:
        headers = [*self._headers, (b"x-compact-purpose", purpose.encode())] if purpose else self._headers

        async def call() -> bytes | ErrorReply:
            async with self._upstream.call(method, target, headers, body) as response:
                content = await response.aread()
            return content if response.status_code == 200 else ErrorReply(response.status_code, [], content)

        try:
            return self._loop.run(call())
        except ApiError as error:
            cause = error.message.replace(self._upstream.base_url, self.origin)
            raise NoResult("upstream did not answer", self._without_secrets(cause)) from None

    def _said(self, error: ErrorReply) -> str:
        try:
            said = decode(error.body)
            return self._without_secrets(str(said.get("error", said)["message"]))
        except NOT_A_MESSAGE:
            return self._without_secrets(error.body.decode(errors="replace"))

    def _without_secrets(self, text: str) -> str:
        """Gateways echo keys and URLs in their errors."""
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return one_line(text)[:QUOTED_CHARS]
