"""Telling a subscription login from an API key."""

LOGIN_TOKEN = "sk-ant-oat"


def is_login(header: str) -> bool:
    """Takes the value of `authorization` or of `x-api-key`, since some clients send a login's token as a key."""
    return header.strip().rpartition(" ")[2].startswith(LOGIN_TOKEN)
