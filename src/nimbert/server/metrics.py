"""What `/metrics` reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from nimbert.server.limits import Room


class Metrics:
    def __init__(self, room: Room) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "nimbert_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram("nimbert_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.batches = Histogram(
            "nimbert_batch_tokens",
            "Tokens run together.",
            buckets=[4**power for power in range(2, 9)],
            registry=registry,
        )
        self.written = Counter("nimbert_written_tokens", "Tokens generated.", registry=registry)
        self.long = Counter("nimbert_long_texts", "Texts beyond one window.", registry=registry)
        in_progress = Gauge("nimbert_requests_in_progress", "Requests waiting or running.", registry=registry)
        in_progress.set_function(lambda: room.requests)
