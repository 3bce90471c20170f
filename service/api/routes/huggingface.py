"""Hugging Face's zero-shot-image-classification format, so that its clients only change a URL."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.concurrency import run_in_threadpool

from clipshift.service import jobs, limits
from clipshift.service.api import metrics, uploads
from clipshift.service.api.backend import Call, Calling
from clipshift.service.api.schema import HfImage, HfRequest, HfTaskRequest
from clipshift.service.errors import ServiceError
from clipshift.service.results import Candidate
from clipshift.service.store import Document

router = APIRouter(tags=["hugging face"])


@router.post("/hf", openapi_extra=uploads.documented_json(HfRequest))
async def hf_zero_shot(
    call: Calling, model: Annotated[str | None, Query(description="A served model.")] = None
) -> list[Candidate]:
    """Plain zero-shot scores for the candidate labels, best first. Nothing is kept."""
    request = await uploads.read_json(call.request, HfRequest)
    served = await _served(call, model)
    spec: dict[str, object] = {
        "classes": request.parameters.candidate_labels,
        "template": request.parameters.hypothesis_template,
        "method": "zero_shot",
        "model": served.name,
    }
    return await _rank(call, request.inputs, served, task="", spec=spec, learn=False)


@router.post("/tasks/{task_id}/hf", openapi_extra=uploads.documented_json(HfTaskRequest))
async def hf_task(task_id: str, call: Calling) -> list[Candidate]:
    """The task's scores, best first. The task learns from the image, and keeps its template."""
    model = await call.backend.model_for(await call.backend.record(task_id))
    request = await uploads.read_json(call.request, HfTaskRequest)
    asked = await _by_class_id(call, task_id, request.parameters.candidate_labels or [])
    ranked = await _rank(call, request.inputs, model, task=task_id, among=list(asked), listed=True)
    return [Candidate(label=asked.get(c["label"], c["label"]), score=c["score"]) for c in ranked]


async def _served(call: Call, name: str | None) -> jobs.ModelInfo:
    models = [model for worker in await call.backend.workers() for model in worker.models]
    for model in models:
        if name in (model.name, None):
            return model
    names = ", ".join(dict.fromkeys(model.name for model in models))
    raise ServiceError("invalid_request", f"model: this server runs only {names}")


async def _by_class_id(call: Call, task_id: str, labels: list[str]) -> dict[str, str]:
    """The caller's word for each class that it asks about: the class's id or its name."""
    spec = await run_in_threadpool(call.records.document, task_id, Document.SPEC)
    ids = {known[word]: known["id"] for word in ("name", "id") for known in spec["classes"]}
    if unknown := [label for label in labels if label not in ids]:
        message = f"The task has no class {unknown[0]!r}. Add it, or use /hf for any labels."
        raise ServiceError("invalid_request", message)
    return {ids[label]: label for label in labels}


async def _rank(
    call: Call, inputs: str | HfImage, model: jobs.ModelInfo, **fields: Any
) -> list[Candidate]:
    upload = uploads.Upload(inputs if isinstance(inputs, str) else inputs.image)
    thumbnails = call.backend.thumbnails.wanted and fields.get("listed", False)
    wanted = uploads.Wanted(model.preprocessing, thumbnails)
    with call.backend.admit(fields["task"], 1):
        (image,) = await uploads.decode_each([upload], wanted)
        if isinstance(image, ServiceError):
            raise image
        job = jobs.Classify([image], top_k=limits.CLASSES, **fields)
        with metrics.STAGE_SECONDS.labels("worker").time():
            (answer,) = (await call.classify(job)).answers
    metrics.IMAGES.inc()
    return answer["top"]
