"""OpenTelemetry spans: one for each turn, with children for its cuts, hidden rounds and the proxy's own calls.

They hold sizes, costs and decisions, and never text. So no exception is recorded: its message may quote a conversation.
"""

import logging
import os
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import TYPE_CHECKING

import msgspec
from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from proxy.messages.codec import Json
from proxy.messages.errors import ErrorReply
from proxy.messages.usage import Usage
from proxy.planner.record import Compaction, Turn
from proxy.relay.upstream import Headers

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger(__name__)

NAME = "compact-proxy"
LAST_EXPORT_SECONDS = 2
TURN_FIELDS = (
    *("id", "stages", "fallback", "hidden_rounds", "history_tokens", "view_tokens", "shadow_tokens"),
    *("cost", "direct_cost", "cost_usd", "direct_cost_usd"),
)
CUT_FIELDS = ("trigger", "stages", "pre_tokens", "post_tokens", "shadow")

Value = str | int | float | bool | None


class Tracing:
    def __init__(self) -> None:
        """With no exporter of our own, spans go to the provider of the program that we run in, if it has one."""
        self._exporting = _exporting_provider()
        self._tracer = trace.get_tracer(NAME, version(NAME), self._exporting)

    def turn(self, headers: Headers) -> AbstractContextManager[Span]:
        named = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}
        caller = TraceContextTextMapPropagator().extract(named)
        return self._tracer.start_as_current_span(
            f"{NAME} turn", caller, SpanKind.SERVER, record_exception=False, set_status_on_exception=False
        )

    def child(self, name: str) -> AbstractContextManager[Span]:
        """Of the current turn. Its tasks in the background inherit that."""
        return self._tracer.start_as_current_span(
            f"{NAME} {name}", record_exception=False, set_status_on_exception=False
        )

    def cut(self, done: Compaction) -> None:
        ended = round(done.at * 1e9)
        span = self._tracer.start_span(f"{NAME} cut", start_time=ended - round(done.duration_ms * 1e6))
        _describe(span, {name: getattr(done, name) for name in CUT_FIELDS})
        span.end(ended)

    def close(self) -> None:
        """Exports the last spans. The exporter would wait for a silent collector for ten seconds."""
        if self._exporting:
            exporting = threading.Thread(target=self._exporting.shutdown, daemon=True)
            exporting.start()
            exporting.join(LAST_EXPORT_SECONDS)


def trace_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None


def describe_turn(turn: Turn) -> None:
    if not (span := trace.get_current_span()).is_recording():
        return
    span.set_attributes({"gen_ai.conversation.id": turn.session, "gen_ai.request.model": turn.model})
    _describe(span, {name: getattr(turn, name) for name in TURN_FIELDS})
    for name, part in ("decision", turn.decision), ("markers", turn.markers):
        _describe(span, msgspec.structs.asdict(part) if part else {}, f"{name}.")
    _describe_ending(turn.status, turn.usage)


def describe_call(answer: Json | ErrorReply) -> None:
    if isinstance(answer, ErrorReply):
        _describe_ending(answer.status, Usage())
    else:
        _describe_ending(200, Usage.read(answer.get("usage")))


def _describe_ending(status: int | None, usage: Usage) -> None:
    """The usage is not `gen_ai.usage`. The client's own span has that, and a sum of both would count it twice."""
    span = trace.get_current_span()
    _describe(span, {"status": status})
    _describe(span, msgspec.structs.asdict(usage), "usage.")
    if status != 200:
        span.set_status(StatusCode.ERROR)


def _describe(span: Span, values: Mapping[str, Value], group: str = "") -> None:
    span.set_attributes({f"compact_proxy.{group}{name}": value for name, value in values.items() if value is not None})


def _exporting_provider() -> "TracerProvider | None":
    """A platform may set these variables for all its programs, so what we cannot serve is no reason to stop."""
    if not _otlp_variable("ENDPOINT") or "otlp" not in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"):
        return None
    if _otlp_variable("PROTOCOL") == "grpc":
        log.warning("The proxy exports no traces by gRPC. Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf")
        return None
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create({SERVICE_NAME: NAME}).merge(OTELResourceDetector().detect())  # a variable renames it
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        return provider
    except ImportError:
        log.warning("The proxy exports no traces without the package's extra: install compact-proxy[otel]")
    except ValueError as error:
        log.warning("The proxy exports no traces, since an OTEL_ variable is wrong: %s", error)
    return None


def _otlp_variable(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")
