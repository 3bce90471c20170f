"""Assembles the HTTP applications."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from prometheus_client import ProcessCollector
from prometheus_client.registry import Collector
from pydantic.json_schema import models_json_schema

from service.api import metrics
from service.api.backend import Backend
from service.api.failures import handle_failures
from service.api.gate import Gate
from service.api.routes import classify, labels, probes, snapshots, tasks
from service.api.schema import ClassifyRequest, ExamplesRequest, Failure
from service.broker import Broker
from service.settings import Settings
from service.store import Records

_FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request was refused and changed nothing."},
    "5XX": {"model": Failure, "description": "503 and 504 may be retried."},
}


def create_probe_app(
    settings: Settings,
    collectors: Sequence[Collector],
    is_healthy: Callable[[], bool],
    openapi_url: str | None = None,
) -> FastAPI:
    """`/healthz` and `/metrics`, behind the gate. It is all that a lone worker serves."""
    app = FastAPI(
        responses=_FAILURES,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        openapi_url=openapi_url,
    )
    app.state.collectors = [ProcessCollector(registry=None), *collectors]
    app.state.is_healthy = is_healthy
    app.add_middleware(Gate, settings=settings)
    app.include_router(probes.process_router)
    handle_failures(app)
    return app


def create_app(
    settings: Settings,
    records: Records,
    broker: Broker,
    collectors: Sequence[Collector] = (),
    is_healthy: Callable[[], bool] = lambda: True,
) -> FastAPI:
    app = create_probe_app(
        settings,
        [metrics.REGISTRY, metrics.SharedState(records, broker), *collectors],
        is_healthy,
        openapi_url="/openapi.json",
    )
    app.state.backend = Backend(settings, records, broker)
    for routes in (tasks, classify, labels, snapshots, probes):
        app.include_router(routes.router)
    app.openapi = lambda: _openapi(app)  # type: ignore[method-assign]
    return app


def _openapi(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title="clipshift", version=version("clipshift"), routes=app.routes)
    # FastAPI knows nothing of the bodies that routes read themselves, nor of the gate's key.
    bodies = models_json_schema(
        [(model, "validation") for model in (ClassifyRequest, ExamplesRequest)],
        ref_template="#/components/schemas/{model}",
    )[1]
    document["components"]["schemas"] |= bodies["$defs"]
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"key": []}, {}]}
