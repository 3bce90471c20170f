from collections.abc import Sequence
from functools import partial

from fastapi import APIRouter, Response
from msgspec import json
from msgspec.structs import replace

from clipshift.service import jobs
from clipshift.service.api import metrics, uploads
from clipshift.service.api.backend import Call, Calling
from clipshift.service.api.schema import (
    ClassifyOptions,
    ClassifyReply,
    ClassifyRequest,
    ImageAnswer,
    ImageFailure,
)
from clipshift.service.api.uploads import Upload
from clipshift.service.spec import parse

router = APIRouter(tags=["classify"])

_BODY = uploads.with_bare_image(
    uploads.documented_body(ClassifyRequest, ClassifyOptions), ClassifyOptions
)


@router.post("/classify", response_model=ClassifyReply, openapi_extra=_BODY)
async def classify(call: Calling) -> Response:
    """One result per image, in order. A bad image fails alone.

    With `task` and any other field in the query, the body may be the bytes of a single image.
    """
    query = {**call.request.query_params}
    if uploads.is_multipart(call.request):
        images, fields = await uploads.read_form(call.request, ClassifyOptions)
        options = parse(ClassifyOptions, {**query, **fields})
    elif image := await uploads.read_bare_image(call.request):
        options, images = parse(ClassifyOptions, query), [image]
    else:
        options = request = await uploads.read_json(call.request, ClassifyRequest)
        images = [Upload(image) for image in request.images]
        if asked := {name: query[name] for name in ClassifyOptions.model_fields if name in query}:
            given = request.model_dump(exclude={"images"}, exclude_unset=True)
            options = parse(ClassifyOptions, asked | given)
    reply = await classify_uploads(call, options, images)
    return Response(json.encode(reply), media_type="application/json")


async def classify_uploads(
    call: Call, options: ClassifyOptions, images: Sequence[Upload]
) -> ClassifyReply:
    record = await call.backend.record(options.task)
    model = await call.backend.model_for(record)
    recognises = call.backend.recognises
    # A pinned snapshot may need other features than the task.
    known = partial(recognises, options.task) if recognises and not options.snapshot else None
    thumbnails = call.backend.thumbnails.wanted and options.adapt != "off"
    wanted = uploads.Wanted(model.preprocessing, thumbnails, known)
    with call.backend.admit(options.task, len(images)):
        good, failures = await uploads.decode_all(images, wanted)
        answered = jobs.Classified(record.version, [])
        if good:
            answered = await _answer(call, options, list(good.values()))
    metrics.IMAGES.inc(len(good))
    results: list[ImageAnswer | ImageFailure] = [
        {"index": index, "filename": images[index].filename, "image_id": image.id, **answer}
        for (index, image), answer in zip(good.items(), answered.answers, strict=True)
    ]
    results = sorted([*results, *failures], key=lambda result: result["index"])
    reply = ClassifyReply(task=options.task, version=answered.version, results=results)
    if options.snapshot:
        reply["snapshot"] = options.snapshot
    return reply


async def _answer(
    call: Call, options: ClassifyOptions, images: list[jobs.Image]
) -> jobs.Classified:
    job = jobs.Classify(
        task=options.task,
        images=images,
        top_k=options.top_k,
        explain=options.explain,
        snapshot=options.snapshot,
        learn=options.adapt != "off",
        listed=options.adapt == "background",
        return_features=options.adapt == "before",
    )
    with metrics.STAGE_SECONDS.labels("worker").time():
        answered = await call.classify(job)
    if options.adapt != "before":
        return answered
    with metrics.STAGE_SECONDS.labels("learn").time():
        await call.settle(options.task)
    # Whichever worker answers this time, it need not encode the images again. But a cascade's
    # next version may defer one that the full model has not seen.
    cascades = "answered_by" in answered.answers[0]
    job.images = [
        replace(image, pixels=image.pixels if cascades else b"", features=features)
        for image, features in zip(images, answered.features, strict=True)
    ]
    job.learn, job.listed, job.return_features = False, True, False
    return await call.classify(job)
