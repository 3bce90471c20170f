from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from clipshift.adapters.core.labels import Label
from clipshift.service import jobs
from clipshift.service.api import openapi, uploads
from clipshift.service.api.backend import Calling
from clipshift.service.api.schema import (
    AddedExample,
    AddedExamples,
    ExampleList,
    ExamplesForm,
    ExamplesRequest,
    Feedback,
    Forgotten,
    ImageFailure,
    LabelledImage,
)
from clipshift.service.api.uploads import Upload
from clipshift.service.errors import ServiceError
from clipshift.service.spec import parse
from clipshift.service.store import Document

router = APIRouter(prefix="/tasks/{task_id}", tags=["labels"])

_BODY = uploads.documented_body(ExamplesRequest, ExamplesForm)


def _labelled(image_id: str, label: Label) -> LabelledImage:
    return LabelledImage(image_id=image_id, label=label.label, holdout=label.holdout)


async def _read_examples(request: Request) -> tuple[list[Upload], list[Label]]:
    if not uploads.is_multipart(request):
        examples = (await uploads.read_json(request, ExamplesRequest)).examples
        return [Upload(e.image) for e in examples], [Label(e.label, e.holdout) for e in examples]
    images, fields = await uploads.read_form(request)
    form = parse(ExamplesForm, {**fields, "label": fields.getlist("label")})
    if len(form.label) not in (1, len(images)):
        message = "label: send one for all the images (curl: -F label=cat), or one for each"
        raise ServiceError("invalid_request", message)
    names = form.label * (len(images) // len(form.label))
    return images, [Label(name or None, form.holdout) for name in names]


@router.post("/examples", openapi_extra=_BODY)
async def add_examples(task_id: str, call: Calling) -> AddedExamples:
    """Add labelled images. A bad image fails alone; an unknown label fails the request."""
    model = await call.backend.model_for(await call.backend.record(task_id))
    images, labels = await _read_examples(call.request)
    with call.backend.admit(task_id, len(images)):
        good, failures = await uploads.decode_all(images, model.preprocessing)
        if good:
            job = jobs.AddExamples(list(good.values()), [labels[i] for i in good], task=task_id)
            await call.control(job)
    results: list[AddedExample | ImageFailure] = [
        {"index": index, "filename": images[index].filename, **_labelled(image.id, labels[index])}
        for index, image in good.items()
    ]
    return {"results": sorted([*results, *failures], key=lambda result: result["index"])}


@router.get("/examples")
def list_examples(task_id: str, call: Calling) -> ExampleList:
    """Every label that the task holds, from examples and from feedback."""
    classes = call.records.document(task_id, Document.SPEC)["classes"]
    known = {None, *(entry["id"] for entry in classes)}
    return {
        "examples": [
            {**_labelled(image_id, label), "set_aside": label.label not in known}
            for image_id, label in sorted(call.records.labels(task_id).items())
        ]
    }


@router.post("/feedback", responses=openapi.failures(410))
async def give_feedback(task_id: str, feedback: Feedback, call: Calling) -> LabelledImage:
    """Label an image that the task has classified and still holds."""
    image_id, holdout = feedback.image_id, feedback.holdout
    if holdout is None:
        earlier = await run_in_threadpool(call.records.labels, task_id, [image_id])
        holdout = image_id in earlier and earlier[image_id].holdout
    label = Label(feedback.label, holdout)
    await call.control(jobs.GiveFeedback(image_id, label, task=task_id))
    return _labelled(image_id, label)


@router.delete("/images/{image_id}")
async def forget_image(task_id: str, image_id: str, call: Calling) -> Forgotten:
    """Forget an image and its label. The reply names the snapshots that still hold it."""
    holders = await call.control(jobs.ForgetImage(image_id, task=task_id), list[str])
    return Forgotten(image_id=image_id, snapshots=holders)
