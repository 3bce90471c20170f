"""The OpenAPI document: what FastAPI finds, and what it cannot see."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from clipshift.service.api.schema import (
    ClassifyRequest,
    ExamplesRequest,
    Failure,
    HfRequest,
    HfTaskRequest,
)

_DESCRIPTION = """\
Zero-shot image classification that gets more accurate on your own unlabelled stream.

Register class names with `POST /tasks`, then send images to `POST /classify`. If the server has a
key, send it as `Authorization: Bearer <key>`.
"""

_TAGS = {
    "tasks": "A task is a list of classes, and what has been learned about them.",
    "classify": "Get answers, and teach the task.",
    "images": "What a task has been sent, by any client, and how it answered.",
    "labels": "Optional labelled images: to learn from, or to measure on.",
    "snapshots": "Name, export, import and restore versions.",
    "hugging face": "For clients of the zero-shot-image-classification task.",
    "operations": "Probes and metrics.",
}

_REQUEST_ID = {
    "name": "X-Request-Id",
    "in": "header",
    "description": "Names this request in the server's log.",
    "schema": {"type": "string"},
}

# Each status is named, since generators of clients type no reply that is declared as "4XX".
_MEANINGS = {
    400: "The body cannot be read.",
    401: "The key is missing or wrong.",
    403: "This key or origin may not use the route.",
    404: "There is no such task, snapshot, image or label.",
    408: "The body stopped coming, or came too slowly.",
    409: "The request conflicts with what is stored.",
    410: "The task no longer holds the image.",
    413: "The body or the image is too large.",
    422: "A field or a file is not valid.",
    429: "The server is busy. Retry after `Retry-After` seconds.",
    500: "The server failed.",
    503: "No worker, queue or store answers. Retry after `Retry-After` seconds.",
    504: "There was no result in time.",
}


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure, "description": _MEANINGS[status]} for status in statuses}


FROM_ANY_ROUTE = failures(401, 403, 500, 503)
FROM_TASK_ROUTES = failures(400, 404, 408, 409, 413, 422, 429, 504)


def document(app: FastAPI) -> dict[str, Any]:
    found = get_openapi(
        title="clipshift",
        version=version("clipshift"),
        description=_DESCRIPTION,
        tags=[{"name": name, "description": text} for name, text in _TAGS.items()],
        routes=app.routes,
    )
    # FastAPI knows nothing of the bodies that routes read themselves, nor of the gate's key.
    bodies = (ClassifyRequest, ExamplesRequest, HfRequest, HfTaskRequest)
    found["components"]["schemas"] |= models_json_schema(
        [(model, "validation") for model in bodies], ref_template="#/components/schemas/{model}"
    )[1]["$defs"]
    found["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    # Any route takes it. It is shown on these, because openapi-python-client 0.29 writes broken
    # code for a route with two kinds of body and no optional parameter.
    for path in ("/classify", "/tasks/{task_id}/examples"):
        found["paths"][path]["post"].setdefault("parameters", []).append(_REQUEST_ID)
    return found | {"security": [{"key": []}, {}]}
