"""What operators watch. No label names a session or a tenant."""

from wsgiref.simple_server import WSGIServer

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server

from proxy.messages.usage import Usage
from proxy.settings import BadSettings

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)
COSTS = {  # by the field of a turn
    "cost": "What input and the proxy's own calls cost, in tokens of plain input. In shadow mode it is an estimate.",
    "direct_cost": "What input would have cost with no proxy, in tokens of plain input.",
    "cost_usd": "The cost in dollars, of the turns whose price is known.",
    "direct_cost_usd": "The cost with no proxy in dollars, of the turns whose price is known.",
}


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.turns = self._counter("turns", "Turns, by the status that they ended with.", "status")
        self.stages = self._counter("stages", "Stages that changed a view.", "stage")
        self.fallbacks = self._counter("fallbacks", "Turns sent with fewer edits, after a refusal or a fault.", "to")
        self.summary_failures = self._counter("summary_failures", "Summaries that could not be had.")
        self.stage_errors = self._counter("stage_errors", "Compactions that failed and were skipped.")
        self.store_errors = self._counter("store_errors", "Reads and writes of the store that failed.")
        self._tokens = self._counter("tokens", "Tokens that upstream billed.", "purpose", "class")
        self.costs = {name: self._counter(name, meaning, "shadow") for name, meaning in COSTS.items()}
        self._server: WSGIServer | None = None
        self.store_up = Gauge("compact_proxy_store_up", "1 while the store takes writes.", registry=self.registry)
        self.added_seconds = Histogram(
            "compact_proxy_added_seconds",
            "Time from a request's last byte to sending it upstream.",
            buckets=SECONDS,
            registry=self.registry,
        )

    def spent(self, purpose: str, usage: Usage) -> None:
        for kind, tokens in msgspec.structs.asdict(usage).items():
            if tokens > 0:
                self._tokens.labels(purpose, kind).inc(tokens)

    def serve(self, port: int) -> None:
        """Serves the metrics on a second port, for a collector that cannot reach a pod's loopback."""
        try:
            self._server, _ = start_http_server(port, registry=self.registry)
        except OSError as error:
            raise BadSettings(f"setting metrics_port: cannot listen on port {port}: {error.strerror}") from None

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"compact_proxy_{name}", meaning, labels, registry=self.registry)
