"""Assembles the HTTP applications."""

from collections.abc import Sequence

from fastapi import Depends, FastAPI
from prometheus_client import ProcessCollector
from prometheus_client.registry import Collector

from clipshift.service.api import metrics, openapi
from clipshift.service.api.backend import Backend, Recognises
from clipshift.service.api.failures import handle_failures
from clipshift.service.api.gate import Gate
from clipshift.service.api.pages import add_pages
from clipshift.service.api.routes import (
    classes,
    classify,
    huggingface,
    images,
    labels,
    probes,
    snapshots,
    tasks,
)
from clipshift.service.api.strays import refuse_strays
from clipshift.service.broker import Broker
from clipshift.service.settings import Settings
from clipshift.service.store import Records


def create_probe_app(
    settings: Settings,
    collectors: Sequence[Collector],
    openapi_url: str | None = None,
) -> FastAPI:
    """`/healthz` and `/metrics`, behind the gate. It is all that a lone worker serves."""
    app = FastAPI(
        responses=openapi.FROM_ANY_ROUTE,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        openapi_url=openapi_url,
    )
    app.state.collectors = [ProcessCollector(registry=None), *collectors]
    app.add_middleware(Gate, settings=settings)
    app.include_router(probes.process_router)
    handle_failures(app)
    return app


def create_app(
    settings: Settings,
    records: Records,
    broker: Broker,
    collectors: Sequence[Collector] = (),
    recognises: Recognises | None = None,
) -> FastAPI:
    app = create_probe_app(
        settings,
        [metrics.REGISTRY, metrics.SharedState(records, broker), *collectors],
        openapi_url="/openapi.json",
    )
    app.state.backend = Backend(settings, records, broker, recognises)
    for routes in (tasks, classes, classify, images, labels, snapshots, huggingface):
        # /classify reads its query itself, and Hugging Face's clients may add to theirs.
        checks = [] if routes in (classify, huggingface) else [Depends(refuse_strays)]
        app.include_router(routes.router, responses=openapi.FROM_TASK_ROUTES, dependencies=checks)
    app.include_router(probes.router)
    add_pages(app)
    app.openapi = lambda: openapi.document(app)  # type: ignore[method-assign]
    return app
