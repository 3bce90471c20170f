"""The API's Prometheus metrics. Labels are routes, codes and the ids of tasks that exist."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from clipshift.service.broker import Broker, Lane
from clipshift.service.errors import ServiceError
from clipshift.service.results import Status
from clipshift.service.store import Document, Records, TaskRecord

REGISTRY = CollectorRegistry()
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

REQUESTS = Counter(
    "clipshift_requests", "HTTP requests.", ["method", "route", "status"], registry=REGISTRY
)
REQUEST_SECONDS = Histogram(
    "clipshift_request_seconds", "Time per request.", ["route"], buckets=_SECONDS, registry=REGISTRY
)
STAGE_SECONDS = Histogram(
    "clipshift_api_stage_seconds",
    "Time per request in each stage: read, decode, worker (queue included), learn.",
    ["stage"],
    buckets=_SECONDS,
    registry=REGISTRY,
)
IMAGES = Counter("clipshift_images", "Images answered.", registry=REGISTRY)
ERRORS = Counter("clipshift_errors", "Failed requests and images.", ["code"], registry=REGISTRY)

_TASK_GAUGES = {
    "version": "The published version.",
    "images_seen": "Distinct images taken in.",
    "learner_lag_images": "Images that the learner has yet to see.",
    "buffer_images": "Images in the stream buffer.",
    "buffer_fill": "The share of the stream buffer in use.",
    "agreement": "The share of recent images on which the version agrees with zero-shot.",
    "holdout_accuracy": "The version's accuracy on held-out examples.",
    "holdout_zero_shot_accuracy": "Zero-shot accuracy on held-out examples.",
    "cascade_deferred": "The share of a cascade's latest answers that took the full model.",
    "cascade_agreement": "The share of the companion's answers that the full model would give too.",
}


def _readings(record: TaskRecord, status: Status) -> dict[str, float | None]:
    holdout, cascade = status["holdout"], status.get("cascade")
    return {
        "version": record.version,
        "images_seen": record.images_seen,
        "learner_lag_images": record.waiting,
        "buffer_images": status["buffer"]["size"],
        "buffer_fill": status["buffer"]["size"] / status["buffer"]["capacity"],
        "agreement": status["agreement"],
        "holdout_accuracy": holdout["accuracy"] if holdout else None,
        "holdout_zero_shot_accuracy": holdout["zero_shot_accuracy"] if holdout else None,
        "cascade_deferred": record.deferred,
        "cascade_agreement": cascade["agreement"] if cascade else None,
    }


@dataclass(frozen=True)
class SharedState(Collector):
    """Read at each scrape, so that every replica agrees and a deleted task leaves no series."""

    records: Records
    broker: Broker

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("clipshift_backend_up", "Whether it answers.", labels=["backend"])
        for backend, gauges in (("queue", self._queue), ("store", self._tasks)):
            try:
                yield from gauges()
                up.add_metric([backend], 1)
            except ServiceError:
                up.add_metric([backend], 0)
        yield up

    def _queue(self) -> list[GaugeMetricFamily]:
        depth = GaugeMetricFamily("clipshift_queue_depth", "Unanswered jobs.", labels=["lane"])
        for lane in Lane:
            depth.add_metric([lane], self.broker.depth(lane))
        return [depth, GaugeMetricFamily("clipshift_workers", "Live.", len(self.broker.workers()))]

    def _tasks(self) -> list[GaugeMetricFamily]:
        self.records.store.ping()
        gauges = {
            name: GaugeMetricFamily(f"clipshift_task_{name}", text, labels=["task"])
            for name, text in _TASK_GAUGES.items()
        }
        withheld = GaugeMetricFamily(
            "clipshift_task_withheld", "1 while updates go unpublished.", labels=["task", "reason"]
        )
        for task, record in self.records.all().items():
            with contextlib.suppress(ServiceError):  # deleted just now
                status: Status = self.records.document(task, Document.STATUS)
                for name, value in _readings(record, status).items():
                    if value is not None:
                        gauges[name].add_metric([task], value)
                if status["withheld"]:
                    withheld.add_metric([task, status["withheld"]["reason"]], 1)
        return [*gauges.values(), withheld]
