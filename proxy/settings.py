"""Every setting, once. Each is a flag, a COMPACT_PROXY_<NAME> variable and a key in a TOML file, in that order."""

import os
import re
import tomllib
from difflib import get_close_matches
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from proxy.compaction.policy import PRESETS, Policy
from proxy.messages.models import model_named

PREFIX = "COMPACT_PROXY_"
FROM_KUBERNETES = re.compile(r"_SERVICE_|_PORT_\d")  # it sets variables with our prefix for a Service of our name
ANTHROPIC_HOST = "api.anthropic.com"
BASE_URL = "ANTHROPIC_BASE_URL"
BOTO3_URL = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
SINGLE_TENANT = "default"  # everyone's under `--tenant-by single`, and so under `run`
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
LOOPBACK = "127.0.0.1"
# For a proxy that starts and stops with one program. Once the program has ended, nobody waits for a reply.
FOR_ONE_PROGRAM: dict[str, Any] = {"host": LOOPBACK, "port": 0, "shutdown_timeout": 2}
# White space around these would become part of the value. Numbers, lists, tokens and the upstream are trimmed.
LITERAL_TEXT = ("host", "data_dir", "database_url", "files_dir", "pinned_file", "tenant_header", "summary_model")


def _not_empty(given: Any) -> Any:
    """An unset shell variable gives "". As a path that would be the working folder, and as a host every address."""
    if given == "":
        raise ValueError("it is empty")
    return given


UserPath = Annotated[Path, BeforeValidator(_not_empty), AfterValidator(lambda path: path.expanduser().absolute())]


class BadSettings(Exception):
    """One line that names the setting or the file."""


def _default_data_dir() -> Path:
    return (_path_variable("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "compact-proxy"


class Settings(Policy):
    host: Annotated[str, BeforeValidator(_not_empty)] = LOOPBACK
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8484
    """The port to listen on. 0 takes a free one."""
    upstream: AnyHttpUrl = AnyHttpUrl(f"https://{ANTHROPIC_HOST}")
    """The base URL of the Messages API."""
    sign_aws: bool = False
    """Sign requests with this process's AWS credentials. The default upstream is then Bedrock."""
    data_dir: UserPath = Field(default_factory=_default_data_dir)
    """Where the SQLite store and the admin token are kept."""
    database_url: SecretStr | None = None
    """A postgresql:// URL, in place of SQLite."""
    preset: Literal["balanced", "classic"] = "balanced"
    """The defaults for compaction."""
    admin_token: SecretStr | None = None
    """The token that reads every tenant's sessions. Unset, one is made and kept in the data folder."""
    read_token: SecretStr | None = None
    """A token that reads every tenant's sessions, and changes nothing."""
    archive: bool = True
    """Keep conversations in the store. With --no-archive only figures are kept, and no text reaches the disk."""
    files_dir: UserPath | None = None
    """Also write archived results and transcripts here, for an agent that shares the folder."""
    shadow: bool = False
    """Make no new edits, and record what would have been done."""
    pinned_text: str = ""
    """Rules to put in every carry-over."""
    pinned_file: UserPath | None = None
    """A UTF-8 file of rules to put in every carry-over, read anew for each turn."""
    tenant_by: Literal["auto", "credential", "header", "single"] = "auto"
    """What tells tenants apart. `auto` is the credential, but on loopback all tokens that rotate are one tenant. Only
    the admin token and the read token read a tenant that is not one credential."""
    tenant_header: str = "x-compact-tenant"
    """The header that names the tenant. Only a gateway that you trust may set it."""
    retention_days: NonNegativeFloat = 30
    """Erase sessions that have been idle this long. 0 keeps them. The store remembers it."""
    retention_mb: NonNegativeFloat = 2_000
    """Erase idle sessions while the store holds more than this. 0 sets no limit. The store remembers it."""
    upstream_timeout: PositiveFloat = 600
    """Seconds that upstream may stay silent."""
    body_timeout: PositiveFloat = 60
    """Seconds that a client may take to send a conversation, or may stall in an upload or in reading a reply."""
    shutdown_timeout: PositiveFloat = 600
    """Seconds that replies under way get to finish after SIGTERM."""
    log_json: bool = False
    """Log JSON lines."""
    metrics_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Also serve the metrics, and nothing else, on this port of every address."""
    models: dict[str, Policy] = Field(default_factory=dict)
    """Compaction settings by model name, with * as a wildcard. In the TOML file only."""

    @field_validator("upstream")
    @classmethod
    def _is_base_url(cls, url: AnyHttpUrl) -> AnyHttpUrl:
        if url.username or url.query or url.fragment:
            raise ValueError("a base URL has no login, query or fragment")
        if (url.path or "").rstrip("/").endswith(("/v1", "/v1/messages")):
            raise ValueError("leave out /v1, which each request brings")
        return url

    @field_validator("admin_token", "read_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        text = token and token.get_secret_value().strip()
        if token is not None and not (text and text.isascii() and text.isprintable()):
            raise ValueError("it must be printable ASCII, and not empty")
        return SecretStr(text) if text else None

    @field_validator("tenant_header")
    @classmethod
    def _is_header_name(cls, name: str) -> str:
        if not HEADER_NAME.fullmatch(name):
            raise ValueError("it must be the name of an HTTP header")
        return name

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.files_dir and not self.archive:
            raise BadSettings("setting files_dir: it writes conversations to the disk, which --no-archive forbids")
        if self.sign_aws and not is_loopback(self.host):
            raise BadSettings(
                f"setting sign_aws: whoever reaches the port spends this AWS identity, so set host to {LOOPBACK}"
            )
        self.pinned()  # so that a file that cannot be read stops the start
        return self

    @property
    def token_file(self) -> Path:
        return self.data_dir / "admin-token"

    @property
    def plain_database_url(self) -> str | None:
        return self.database_url.get_secret_value() if self.database_url else None

    def pinned(self) -> str:
        from_file = read_text(self.pinned_file, "pinned_file") if self.pinned_file else ""
        return f"{self.pinned_text}\n\n{from_file}".strip()

    def policy(self, model: str) -> Policy:
        """Settings for this model override those for all models, which override the preset and the table."""
        known = model_named(model)
        values = {"input_usd": known.input_usd, "cache_read_price": known.cache_read} | PRESETS[self.preset]
        for layer in [self, *(policy for name, policy in self.models.items() if fnmatchcase(model, name))]:
            given = layer.model_dump(include=layer.model_fields_set & set(Policy.model_fields))
            values |= ({"budget_chars": None} if "budget_tokens" in given else {}) | given
        return Policy(**values)


def load(config: Path | None = None, **flags: Any) -> Settings:
    """A flag that is None, or a variable that is empty, is not set."""
    config = config or _path_variable(f"{PREFIX}CONFIG")
    try:
        values = tomllib.loads(read_text(config, "settings file")) if config else {}
    except tomllib.TOMLDecodeError as error:
        raise BadSettings(f"settings file {config}: {error}") from None
    values |= {name: value for name in Settings.model_fields if (value := os.environ.get(PREFIX + name.upper()))}
    values |= {name: value for name, value in flags.items() if value is not None}
    for variable in os.environ:
        if variable.startswith(f"\ufeff{PREFIX}"):
            raise BadSettings(f"the variable {variable[1:]} starts with a byte order mark; save its file without one")
        name = variable.removeprefix(PREFIX).lower()
        is_ours = variable.startswith(PREFIX) and not FROM_KUBERNETES.search(variable)
        if is_ours and (meant := _nearest(name)) and meant != name:
            raise BadSettings(f"there is no variable {variable}; did you mean {PREFIX}{meant.upper()}?")
    return _checked(values)


def amended(settings: Settings, **changes: Any) -> Settings:
    """A copy with these changes. Unset settings stay unset, so that the preset still decides them."""
    return _checked({name: getattr(settings, name) for name in settings.model_fields_set} | changes)


def with_inherited_upstream(settings: Settings) -> Settings:
    """Unless an upstream is set, takes the base URL that the user's clients would have used."""
    for variable in ["ANTHROPIC_BEDROCK_BASE_URL", BOTO3_URL] if settings.sign_aws else [BASE_URL]:
        settings = with_upstream(settings, os.environ.get(variable), variable)
    return settings


def with_upstream(settings: Settings, url: str | None, origin: str) -> Settings:
    if "upstream" in settings.model_fields_set or not url:
        return settings
    try:
        return amended(settings, upstream=url)
    except BadSettings as error:
        raise BadSettings(f"{origin} cannot be the upstream: {error}") from None


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _checked(values: dict[str, Any]) -> Settings:
    for name, value in values.items():
        if name != "pinned_text" and (slip := _slip(value, trimmed=name not in LITERAL_TEXT)):
            raise BadSettings(f"setting {name}: {slip}")
    try:
        return Settings(**values)
    except ValidationError as error:
        raise BadSettings("; ".join(map(_describe, error.errors()))) from None


def _path_variable(name: str) -> Path | None:
    if slip := _slip(value := os.environ.get(name)):
        raise BadSettings(f"the variable {name}: {slip}")
    return Path(value) if value else None


def _slip(value: object, *, trimmed: bool = False) -> str | None:
    """Names any line end, quotes or white space that an env file left in a value. Docker passes them on."""
    if not isinstance(value, str):
        return None
    text = value.strip() if trimmed else value
    if "\r" in text:
        return "it holds a carriage return; save the file that sets it with Unix line ends"
    if re.fullmatch(r"""\s*(["']).*\1\s*""", text, re.DOTALL):
        return "its value is in quotes; leave them out, since a file of variables passes them on"
    if text != text.strip():
        return "its value starts or ends with white space"
    return None


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadSettings(f"{what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSettings(f"{what} {path}: it is not UTF-8 text; save it as UTF-8") from None


def _nearest(name: str) -> str | None:
    """The setting that was probably meant by a misspelt or shortened name."""
    longer = [setting for setting in Settings.model_fields if setting.startswith(f"{name}_")]
    return next(iter(get_close_matches(name, Settings.model_fields, 1, 0.75) + longer), None)


def _describe(error: Any) -> str:
    """One validation error as text. It leaves out the value, which may be a secret."""
    why = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        meant = _nearest(error["loc"][-1])
        why = "there is no such setting" + (f"; did you mean {meant}?" if meant and meant != error["loc"][-1] else "")
    elif error["type"] in ("url_parsing", "url_scheme"):
        why = "it must be a URL that starts with http:// or https://"
    elif slip := _slip(error["input"]):
        why = slip
    return f"setting {'.'.join(map(str, error['loc']))}: {why}"
