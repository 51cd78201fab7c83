"""Faults of our own, which a turn outlives or reports."""

import logging
import traceback

log = logging.getLogger(__name__)


def log_fault(what: str, error: Exception) -> None:
    """Its type and place only: an error's own text may quote the conversation."""
    log.error("%s (%s)\n%s", what, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
