"""Log lines, for people or as JSON. None holds a conversation's text or a credential."""

import json
import logging
from datetime import UTC, datetime


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": at, "level": record.levelname.lower(), "message": super().format(record)}
        line |= {"trace_id": trace} if (trace := _trace_id()) else {}
        return json.dumps(line | getattr(record, "fields", {}), ensure_ascii=False)


class _Lines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        time, trace = self.formatTime(record, "%H:%M:%S"), _trace_id()
        return f"{time} [trace {trace}] {record.message}" if trace else f"{time} {record.message}"


def _trace_id() -> str | None:
    """A line is formatted in the task that logs it, so the current trace is that of its turn."""
    from proxy.relay.tracing import trace_id

    return trace_id()


def log_to(handler: logging.Handler, *, as_json: bool) -> None:
    handler.setFormatter(_JsonLines() if as_json else _Lines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("proxy").setLevel(logging.INFO)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns at length of faults that we log in a line
