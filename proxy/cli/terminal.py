"""What the commands share in talking to a terminal."""


class Failure(Exception):
    """Ends a command with this one line."""
