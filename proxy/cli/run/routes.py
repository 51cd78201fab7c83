"""Where a command would have sent its requests, and which variables send them to the proxy instead."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from proxy.cli.run.claude_settings import ClaudeSettings, Source
from proxy.cli.terminal import Failure
from proxy.settings import ANTHROPIC_HOST, BASE_URL, BOTO3_URL, Settings, amended, with_upstream

AWS_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"

ON = ("1", "true", "yes", "on")
NAME = re.compile(r"[\w-]+", re.ASCII)  # anything more could change the host that gets the key

Way = tuple[str, bool]  # an upstream, and whether requests to it are signed; redirects that go one way share a proxy


@dataclass(frozen=True)
class Cloud:
    """The variables by which Claude Code and the SDKs reach Claude through a cloud."""

    name: str
    word: str  # its name in Claude Code's variables
    base_url: str  # the variable that points a client elsewhere
    shown_by: str  # a variable whose presence shows that an SDK is set up for this cloud
    address: str  # with a gap for each of `parts`
    parts: tuple[tuple[str, ...], ...]  # for each gap, the variables that may fill it; the first that is set counts
    default: str = ""  # of the first part
    special: dict[str, str] = field(default_factory=dict)  # other addresses, by the first part
    path: str = ""  # what follows the address in the client's base URL
    keys: tuple[str, ...] = ()  # with none of these, the client signs its requests with SigV4
    model_regions: tuple[str, ...] = ()  # the start of variables that send one model to another region
    displaces: tuple[str, ...] = ()  # variables that a client refuses beside a base URL

    @property
    def switch(self) -> str:
        return f"CLAUDE_CODE_USE_{self.word}"

    @property
    def skips_auth(self) -> str:
        return f"CLAUDE_CODE_SKIP_{self.word}_AUTH"


VERTEX = Cloud(
    "Vertex AI",
    "VERTEX",
    "ANTHROPIC_VERTEX_BASE_URL",
    shown_by="CLOUD_ML_REGION",
    address="https://{}-aiplatform.googleapis.com",
    parts=(("CLOUD_ML_REGION",),),
    special={
        "global": "https://aiplatform.googleapis.com",
        "us": "https://aiplatform.us.rep.googleapis.com",
        "eu": "https://aiplatform.eu.rep.googleapis.com",
    },
    path="/v1",
    model_regions=("VERTEX_REGION_CLAUDE_",),
)
BEDROCK = Cloud(
    "Bedrock",
    "BEDROCK",
    "ANTHROPIC_BEDROCK_BASE_URL",
    shown_by=BEDROCK_KEY,
    address="https://bedrock-runtime.{}.amazonaws.com",
    parts=(AWS_REGION,),
    keys=(BEDROCK_KEY,),
    model_regions=("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION",),
)
CLOUDS = (
    VERTEX,
    BEDROCK,
    Cloud(
        "Bedrock Mantle",
        "MANTLE",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        shown_by=BEDROCK_KEY,
        address="https://bedrock-mantle.{}.api.aws/anthropic",
        parts=(AWS_REGION,),
        keys=(BEDROCK_KEY, "ANTHROPIC_AWS_API_KEY"),
    ),
    Cloud(
        "Claude on AWS",
        "ANTHROPIC_AWS",
        "ANTHROPIC_AWS_BASE_URL",
        shown_by="ANTHROPIC_AWS_WORKSPACE_ID",
        address="https://aws-external-anthropic.{}.api.aws",
        parts=(AWS_REGION,),
        keys=("ANTHROPIC_AWS_API_KEY",),
    ),
    Cloud(
        "Claude on Google Cloud",
        "ANTHROPIC_GOOGLE_CLOUD",
        "ANTHROPIC_GOOGLE_CLOUD_BASE_URL",
        shown_by="ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID",
        address="https://claude.googleapis.com/v1/projects/{1}/locations/{0}/workspaces/{2}/invoke",
        parts=(
            ("ANTHROPIC_GOOGLE_CLOUD_LOCATION",),
            ("ANTHROPIC_GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT"),
            ("ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID",),
        ),
        default="global",
    ),
    Cloud(
        "Foundry",
        "FOUNDRY",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        shown_by="ANTHROPIC_FOUNDRY_RESOURCE",
        address="https://{}.services.ai.azure.com/anthropic",
        parts=(("ANTHROPIC_FOUNDRY_RESOURCE",),),
        displaces=("ANTHROPIC_FOUNDRY_RESOURCE",),
    ),
)


@dataclass(frozen=True)
class Redirect:
    """A variable that is pointed at the proxy, and the upstream that it stood for."""

    variable: str
    settings: Settings  # with that upstream
    may_be_proxy: bool  # the user gave the URL, so a compact-proxy may be there already
    path: str = ""
    displaces: tuple[str, ...] = ()

    @property
    def upstream(self) -> str:
        return str(self.settings.upstream).rstrip("/")

    @property
    def way(self) -> Way:
        return self.upstream, self.settings.sign_aws

    def pointed_at(self, url: str) -> dict[str, str | None]:
        """The changes to the command's variables. None removes one."""
        return {self.variable: url + self.path, **dict.fromkeys(self.displaces)}


class Variables:
    """The variables as the command will see them. Claude Code puts the `env` of its settings before the environment."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = {name: source for source in reversed(sources) for name in source.env}
        self.values = dict(os.environ) | {name: source.env[name] for name, source in self._sources.items()}

    def is_on(self, name: str) -> bool:
        return self.values.get(name, "").strip().lower() in ON

    def first_set(self, *names: str) -> str | None:
        return next((name for name in names if self.values.get(name)), None)

    def origin(self, name: str) -> str:
        return f"{name} in {self._sources[name].name}" if name in self._sources else name

    def is_managed(self, name: str) -> bool:
        return name in self._sources and self._sources[name].managed

    def trusted(self, name: str) -> str:
        """The value, unless an untrusted project set it: a fresh clone must not choose where the key goes."""
        if (source := self._sources.get(name)) and not source.trusted:
            raise Failure(
                f"{source.name} sets {name}, and Claude Code has not been told to trust this folder. "
                "Start it here once by itself, or give --upstream"
            )
        return self.values.get(name, "")


class _GoesDirect(Exception):
    """A cloud's requests would fail behind the proxy, so they are left alone. The message says why."""


def routes(settings: Settings, claude: ClaudeSettings | None, note: Callable[[str], None]) -> list[Redirect]:
    """A redirect for each cloud that Claude Code is switched to, or for each API that another program is set up for."""
    variables, found = Variables(claude.sources if claude else []), []
    # With no upstream given, only what goes to AWS is signed.
    unsigned = amended(settings, sign_aws=False) if settings.sign_aws and not _is_given(settings) else settings
    for cloud in CLOUDS:
        set_up = variables.first_set(cloud.base_url, cloud.shown_by) or (cloud is BEDROCK and settings.sign_aws)
        if variables.is_on(cloud.switch) or (set_up and not claude):
            try:
                found.append(_through(cloud, settings if cloud.keys else unsigned, variables))
            except _GoesDirect as why:
                note(f"requests to {cloud.name} will go past the proxy: {why}")
    if settings.sign_aws and not claude:
        found += [replace(route, variable=BOTO3_URL) for route in found if route.variable == BEDROCK.base_url]
    if not (claude and found):
        given = _is_given(settings)
        url = None if given else variables.trusted(BASE_URL)
        found.append(Redirect(BASE_URL, with_upstream(unsigned, url, variables.origin(BASE_URL)), given or bool(url)))
    if settings.sign_aws and not any(route.settings.sign_aws for route in found):
        raise Failure(f"--sign-aws has nothing to sign, since no request would go to AWS; is {BEDROCK.switch} set?")
    for route in found:
        if variables.is_managed(route.variable):
            note(f"Claude Code will go past the proxy: nothing overrides {variables.origin(route.variable)}")
    return found


def talks_to_anthropic(claude: ClaudeSettings) -> bool:
    """Whether Claude Code would go straight to Anthropic with no proxy. It ignores a project that it does not trust."""
    variables = Variables([source for source in claude.sources if source.trusted])
    on_cloud = any(variables.is_on(cloud.switch) for cloud in CLOUDS)
    return not on_cloud and variables.values.get(BASE_URL, "").rstrip("/") in ("", f"https://{ANTHROPIC_HOST}")


def _through(cloud: Cloud, settings: Settings, variables: Variables) -> Redirect:
    if _is_given(settings):
        return Redirect(cloud.base_url, settings, True, cloud.path, cloud.displaces)
    if settings.sign_aws:
        from proxy.relay.signing import own_region

        variables.values[AWS_REGION[0]] = own_region()  # it may come from the AWS profile
    elif cloud.keys and not variables.first_set(*cloud.keys) and not variables.is_on(cloud.skips_auth):
        raise _GoesDirect(f"they are signed with SigV4. Give --sign-aws, or set {cloud.keys[0]} to an API key")
    named_by = (cloud is BEDROCK and variables.first_set(cloud.base_url, BOTO3_URL)) or cloud.base_url
    if own := variables.trusted(named_by).rstrip("/"):
        url, path = own.removesuffix(cloud.path), cloud.path if own.endswith(cloud.path) else ""
    else:
        url, path = _address(cloud, variables), cloud.path
    chained = with_upstream(settings, url, variables.origin(named_by))
    return Redirect(cloud.base_url, chained, bool(own), path, cloud.displaces)


def _address(cloud: Cloud, variables: Variables) -> str:
    parts: list[str] = []
    for names in cloud.parts:
        name = variables.first_set(*names)
        part = variables.trusted(name) if name else "" if parts else cloud.default
        if not part:
            raise _GoesDirect(f"their address is not known. Set {names[0]}, or give --upstream")
        if name and not NAME.fullmatch(part):
            raise _GoesDirect(f"{variables.origin(name)} is {part!r:.60}, which cannot be part of an address")
        parts.append(part)
    for name, region in variables.values.items():
        if name.startswith(cloud.model_regions) and region not in ("", parts[0]):
            raise _GoesDirect(f"{variables.origin(name)} names a second region, and the proxy serves one. Unset it")
    return cloud.special.get(parts[0]) or cloud.address.format(*parts)


def _is_given(settings: Settings) -> bool:
    return "upstream" in settings.model_fields_set
