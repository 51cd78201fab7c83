"""Where the user's clients already send their requests."""

import os

from proxy.cli.terminal import Failure
from proxy.settings import BadSettings, Settings, amended

BASE_URL = "ANTHROPIC_BASE_URL"


def with_inherited_upstream(settings: Settings) -> Settings:
    """The base URL that clients would use, unless an upstream is set."""
    if "upstream" in settings.model_fields_set or not os.environ.get(BASE_URL):
        return settings
    try:
        return amended(settings, upstream=os.environ[BASE_URL])
    except BadSettings as error:
        raise Failure(f"{BASE_URL} cannot be the upstream: {error}") from None
