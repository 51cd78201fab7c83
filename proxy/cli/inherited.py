"""Where the user's clients already send their requests."""

import os

from proxy.cli.terminal import Failure
from proxy.settings import BadSettings, Settings, amended

BASE_URL = "ANTHROPIC_BASE_URL"


def with_inherited_upstream(settings: Settings) -> Settings:
    """The base URL that clients would use, unless an upstream is set."""
    return with_upstream(settings, os.environ.get(BASE_URL), BASE_URL)


def with_upstream(settings: Settings, url: str | None, origin: str) -> Settings:
    if "upstream" in settings.model_fields_set or not url:
        return settings
    try:
        return amended(settings, upstream=url)
    except BadSettings as error:
        raise Failure(f"{origin} cannot be the upstream: {error}") from None
