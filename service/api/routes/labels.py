from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from clipshift.adapters.core.labels import Label
from clipshift.service import jobs, limits
from clipshift.service.api import openapi, uploads
from clipshift.service.api.backend import LEARNING_PATIENCE, Call, Calling
from clipshift.service.api.schema import (
    AddedExample,
    AddedExamples,
    ExampleList,
    ExamplesForm,
    ExamplesRequest,
    FeedbackBody,
    ImageFailure,
    LabelledImage,
)
from clipshift.service.api.uploads import Upload
from clipshift.service.errors import ServiceError
from clipshift.service.results import Purpose, Report, Suggestions
from clipshift.service.spec import parse
from clipshift.service.store import Document

router = APIRouter(prefix="/tasks/{task_id}", tags=["labels"])

_BODY = uploads.documented_body(ExamplesRequest, ExamplesForm)

Said = tuple[str | None, bool | None]  # a class id, and whether to hold the image out


def _labelled(image_id: str, label: Label) -> LabelledImage:
    return LabelledImage(image_id=image_id, label=label.label, holdout=label.holdout)


async def _labels(call: Call, task_id: str, said: dict[str, Said]) -> dict[str, Label]:
    """By image id. Unless the caller says otherwise, an image that is held out stays so."""
    earlier = await run_in_threadpool(call.records.labels, task_id, said)
    held_out = {image_id for image_id, label in earlier.items() if label.holdout}
    return {
        image_id: Label(label, image_id in held_out if holdout is None else holdout)
        for image_id, (label, holdout) in said.items()
    }


async def _read_examples(request: Request) -> tuple[list[Upload], list[Said]]:
    if not uploads.is_multipart(request):
        examples = (await uploads.read_json(request, ExamplesRequest)).examples
        return [Upload(e.image) for e in examples], [(e.label, e.holdout) for e in examples]
    images, fields = await uploads.read_form(request, ExamplesForm)
    form = parse(ExamplesForm, {**fields, "label": fields.getlist("label")})
    if len(form.label) not in (1, len(images)):
        message = "label: send one for all the images (curl: -F label=cat), or one for each"
        raise ServiceError("invalid_request", message)
    names = form.label * (len(images) // len(form.label))
    return images, [(name or None, form.holdout) for name in names]


@router.post("/examples", openapi_extra=_BODY)
async def add_examples(task_id: str, call: Calling) -> AddedExamples:
    """Add labelled images. A bad image fails alone; an unknown label fails the request."""
    model = await call.backend.model_for(await call.backend.record(task_id))
    images, said = await _read_examples(call.request)
    wanted = uploads.Wanted(model.preprocessing, call.backend.thumbnails.wanted)
    with call.backend.admit(task_id, len(images)):
        good, failures = await uploads.decode_all(images, wanted)
        labels = await _labels(call, task_id, {image.id: said[i] for i, image in good.items()})
        if sent := list(good.values()):
            await call.control(jobs.AddExamples(sent, [labels[i.id] for i in sent], task=task_id))
    results: list[AddedExample | ImageFailure] = [
        {
            "index": index,
            "filename": images[index].filename,
            **_labelled(image.id, labels[image.id]),
        }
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


@router.delete("/examples/{image_id}")
async def take_label_back(task_id: str, image_id: str, call: Calling) -> LabelledImage:
    """Remove a label, which the reply repeats. The image stays."""
    return _labelled(
        image_id, await call.control(jobs.TakeLabelBack(image_id, task=task_id), Label)
    )


@router.post("/feedback", responses=openapi.failures(410))
async def give_feedback(
    task_id: str, feedback: FeedbackBody, call: Calling
) -> LabelledImage | list[LabelledImage]:
    """Label an image that the task has classified and still holds; or a list, all or nothing."""
    listed = feedback if isinstance(feedback, list) else [feedback]
    labels = await _labels(call, task_id, {f.image_id: (f.label, f.holdout) for f in listed})
    await call.control(jobs.GiveFeedback(labels, task=task_id))
    given = [_labelled(f.image_id, labels[f.image_id]) for f in listed]
    return given if isinstance(feedback, list) else given[0]


@router.get("/suggestions")
async def suggest(
    task_id: str,
    call: Calling,
    n: Annotated[int, Query(ge=1, le=limits.SUGGESTIONS)] = 12,
    purpose: Purpose = "teach",
) -> Suggestions:
    """Images to label, best first. They are kept for their labels.

    `teach`: those that help most. `measure`: a fair sample of the stream, to label as a holdout.
    `recheck`: labelled images, with what the other labels say that they are.
    """
    if purpose == "teach":
        await call.settle(task_id, LEARNING_PATIENCE)
    return await call.control(jobs.Suggest(n, purpose, task=task_id), Suggestions)


@router.get("/report")
async def report(task_id: str, call: Calling) -> Report:
    """How the task does on its holdout, with 95% intervals."""
    await call.settle(task_id, LEARNING_PATIENCE)
    return await call.control(jobs.MakeReport(task=task_id), Report)
