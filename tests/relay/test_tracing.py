"""Spans, as an OTLP receiver on loopback gets them, and the costs in the metrics."""

import socket
import subprocess
import sys

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proxy.simulator import Refusal, call, thinking
from tests.processes import Process
from tests.relay.support import HELLO, NOW, recall, rows
from tests.support import KEY, PATIENCE, metric, metric_in

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACED = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
APPLICATION = f"""
import sys, anthropic
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
anthropic.Anthropic(base_url=sys.argv[1], api_key="{KEY}").messages.create(**{HELLO})
"""


@pytest.fixture
def receiver(raw, monkeypatch):
    raw.default = lambda call: call.reply(b"")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", raw.url)
    return raw


def spans(receiver):
    """Each with the name of the library that made it."""
    exports = [ExportTraceServiceRequest.FromString(call.body) for call in receiver.calls]
    scopes = [scope for each in exports for resource in each.resource_spans for scope in resource.scope_spans]
    return [(scope.scope.name, span) for scope in scopes for span in scope.spans]


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_our_span_is_a_child_of_the_sdk_s(receiver, start):
    proxy = start()
    subprocess.run([sys.executable, "-c", APPLICATION, proxy.url], check=True, timeout=PATIENCE)
    proxy.restart()  # stopping sends what is left
    (ours,) = [span for library, span in spans(receiver) if library == "compact-proxy"]
    (library,) = [library for library, span in spans(receiver) if span.span_id == ours.parent_span_id]
    assert "anthropic" in library


def test_a_turn_has_children_sizes_costs_and_its_decision_but_no_text(receiver, start, sim):
    agent = (proxy := start()).agent("A private opening.")
    agent.work(6)
    agent.turn([thinking(), recall(query="little")], [call("read", path="a.py")], headers=NOW | TRACED)
    record = rows(agent, "turns")[-1]
    agent.answer("ok")
    sim.rule = lambda _: Refusal(401, "a private refusal")
    agent.send()
    proxy.restart()

    turn, *children = sorted(
        (span for _, span in spans(receiver) if span.trace_id.hex() == TRACE), key=lambda span: -len(span.attributes)
    )
    assert (turn.name, turn.parent_span_id.hex(), record["trace_id"]) == ("compact-proxy turn", CALLER, TRACE)
    assert sorted(span.name for span in children) == [
        f"compact-proxy {it}" for it in ("cut", "hidden round", "summary")
    ]
    assert {span.parent_span_id for span in children} == {turn.span_id}
    told = attributes(turn)
    for name in ("history_tokens", "view_tokens", "cost", "direct_cost"):
        assert told[f"compact_proxy.{name}"] == pytest.approx((record | record["savings"])[name], rel=0.01)
    assert told["compact_proxy.decision.reason"] == record["decision"]["reason"]
    exported = b"".join(call.body for call in receiver.calls)
    assert not [word for word in (b"private", b"little", b"a.py", KEY.encode()) if word in exported]


def test_the_trace_id_is_in_the_log_even_where_the_variables_allow_no_exporter(
    receiver, sim, upstream, tmp_path, monkeypatch
):
    monkeypatch.setenv("OTEL_PROPAGATORS", "tracecontext,xray")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "100")
    settings = {"upstream": upstream, "data_dir": tmp_path / "data", "budget_tokens": 8_000}
    with Process(sim, tmp_path / "log", settings) as proxy:
        (agent := proxy.ready().agent()).work_directly(20)
        agent.work(1, headers=TRACED)
        assert [line for line in proxy.output.splitlines() if "compaction" in line and TRACE in line]


def test_a_receiver_that_is_down_costs_no_turn(start, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.1")
        (agent := (proxy := start()).agent()).work(2)
        proxy.restart()
    assert len(rows(agent, "turns")) == 2


def test_the_metrics_have_the_cost_with_and_without_the_proxy(proxy):
    (agent := proxy.agent(marks=False)).work(6)
    agent.turn("Done.", headers=NOW)
    for name in ("cost", "direct_cost"):
        recorded = sum(turn["savings"][name] for turn in rows(agent, "turns"))
        assert 0 < metric(proxy, f"{name}_total", shadow="false") == pytest.approx(recorded, rel=0.01)
        assert metric(proxy, f"{name}_usd_total") == pytest.approx(recorded * 2e-6, rel=0.01)


def test_the_metrics_port_serves_nothing_else(start):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start(metrics_port=port).agent().work(1)
    assert metric_in(httpx.get(f"http://127.0.0.1:{port}/metrics").text, "turns_total") == 1
    assert "Fix the build" not in httpx.get(f"http://127.0.0.1:{port}/sessions", headers={"x-api-key": KEY}).text
