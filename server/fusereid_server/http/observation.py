"""Prometheus metrics and a JSON log line for each request. Neither holds an id, a label or a query string."""

import logging
import math
import time

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector
from pythonjsonlogger.json import JsonFormatter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fusereid_server.embedding.model import EMBEDDED
from fusereid_server.faults import Fault
from fusereid_server.gallery.gallery import Gallery

log = logging.getLogger("fusereid_server.requests")
_METHODS = {"GET", "HEAD", "POST", "PATCH", "DELETE"}
_PRIVATE = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


def log_as_json() -> None:
    handler = logging.StreamHandler()
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp="time"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("fusereid_server").setLevel(logging.INFO)
    # It warns of malformed uploads by quoting their bytes.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


class Metrics:
    def __init__(self, gallery: Gallery) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def size_if_known() -> float:
            try:
                return len(gallery)
            except Fault:
                return math.nan

        Gauge("fusereid_gallery_crops", "Crops in the gallery", registry=registry).set_function(size_if_known)
        registry.register(EMBEDDED)
        registry.register(gallery.erased)
        self.in_progress = Gauge("fusereid_requests_in_progress", "Other than for metrics", registry=registry)
        self.requests = Histogram(
            "fusereid_request_seconds", "Time to answer", ["method", "route", "status"], registry=registry
        )


class Observation:
    """Also marks every reply as private: crops must not end up in a cache or in another site's page."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        state = scope.setdefault("state", {})
        started, status = time.perf_counter(), 500

        async def watch(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_PRIVATE]
            await send(message)

        counted = scope["path"] != "/metrics"
        self.metrics.in_progress.inc(counted)
        try:
            return await self.app(scope, receive, watch)
        finally:
            self.metrics.in_progress.dec(counted)
            seconds = time.perf_counter() - started
            method = scope["method"] if scope["method"] in _METHODS else "other"
            labels = {"method": method, "route": getattr(scope.get("route"), "path", "none"), "status": status}
            self.metrics.requests.labels(**labels).observe(seconds)
            log.info("request", extra={**labels, "ms": round(1000 * seconds, 1), "caller": state.get("caller")})
