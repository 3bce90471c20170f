from typing import Annotated

from fastapi import APIRouter, Query, Response

from clipshift.service import jobs
from clipshift.service.api.backend import Calling
from clipshift.service.api.schema import Forgotten, ImageQuery
from clipshift.service.errors import ServiceError
from clipshift.service.results import ImagePage, Stats
from clipshift.service.store import Document, tally

router = APIRouter(prefix="/tasks/{task_id}", tags=["images"])

_JPEG = {"content": {"image/jpeg": {"schema": {"type": "string", "format": "binary"}}}}


@router.get("/images")
async def list_images(
    task_id: str, query: Annotated[ImageQuery, Query()], call: Calling
) -> ImagePage:
    """The images that the task holds or lately answered, newest first, with its answers now.

    With a filter, a page can be short although there is a `next`.
    """
    filters = jobs.Filters(**query.model_dump(exclude={"limit", "before"}))
    job = jobs.ListImages(query.limit, query.before, filters, task=task_id)
    return await call.control(job, ImagePage)


@router.get("/images/{image_id}/thumbnail", response_class=Response, responses={200: _JPEG})
def get_thumbnail(task_id: str, image_id: str, call: Calling) -> Response:
    """From a bounded cache in memory, unless the task has the option `keep_thumbnails`."""
    call.records.get(task_id)
    if not (thumbnail := call.backend.thumbnails.get(task_id, image_id)):
        raise ServiceError("image_not_found", f"The task has no thumbnail of {image_id!r}.")
    # Or a browser would write it to its own disk.
    return Response(thumbnail, headers={"Cache-Control": "no-store"}, media_type="image/jpeg")


@router.delete("/images/{image_id}")
async def forget_image(task_id: str, image_id: str, call: Calling) -> Forgotten:
    """Forget an image and all about it. The reply names the snapshots that still hold it."""
    holders = await call.control(jobs.ForgetImage(image_id, task=task_id), list[str])
    return Forgotten(image_id=image_id, snapshots=holders)


@router.get("/stats")
def get_stats(task_id: str, call: Calling) -> Stats:
    """Counts of the answers given to all clients, since the last reset or restore."""
    classes = call.records.document(task_id, Document.SPEC)["classes"]
    return tally.stats(call.records.store, task_id, [entry["id"] for entry in classes])
