import contextlib
import uuid
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from starlette.concurrency import run_in_threadpool

from clipshift.service import jobs
from clipshift.service.api.backend import Call, Calling
from clipshift.service.api.schema import NewTask, TaskChange, TaskList, TaskReply, TaskSummary
from clipshift.service.errors import ServiceError
from clipshift.service.store import Document, Records, TaskRecord

router = APIRouter(prefix="/tasks", tags=["tasks"])


def _summary(records: Records, task_id: str, record: TaskRecord) -> TaskSummary:
    return TaskSummary(
        id=task_id,
        model=record.model,
        frozen=record.frozen,
        version=record.version,
        images_seen=record.images_seen,
        pending_images=record.waiting,
        learning=record.due,
        advice=records.document(task_id, Document.ADVICE),
    )


async def describe(call: Call, task_id: str) -> TaskReply:
    def read(record: TaskRecord) -> Any:
        spec, status = (
            call.records.document(task_id, name) for name in (Document.SPEC, Document.STATUS)
        )
        if "cascade" in status:
            status["cascade"]["deferred"] = record.deferred
        return spec | status | _summary(call.records, task_id, record)

    return await run_in_threadpool(call.records.read_steadily, task_id, read)


@router.post("", status_code=201, responses={200: {"model": TaskReply, "description": "A repeat"}})
async def create_task(new: NewTask, call: Calling, response: Response) -> TaskReply:
    """Register class names. Repeating the request that made an id changes nothing."""
    task_id = new.id or uuid.uuid4().hex[:16]
    if not await call.control(jobs.CreateTask(new.spec(), task=task_id), bool):
        response.status_code = 200
    return await describe(call, task_id)


@router.get("")
def list_tasks(call: Calling) -> TaskList:
    tasks = []
    for task_id, record in sorted(call.records.all().items()):
        try:
            tasks.append(_summary(call.records, task_id, record))
        except ServiceError as error:
            if error.code != "task_not_found":  # deleted just now
                raise
    return {"tasks": tasks}


@router.get("/{task_id}")
async def get_task(task_id: str, call: Calling) -> TaskReply:
    return await describe(call, task_id)


@router.patch("/{task_id}")
async def change_task(task_id: str, change: TaskChange, call: Calling) -> TaskReply:
    """Change the classes, template or options, which publishes a version; freeze or unfreeze."""
    if change.classes or change.template or change.merge or change.options:
        await call.control(jobs.ChangeTask(**change.model_dump(), task=task_id))
    elif (frozen := change.frozen) is not None:
        # Needs no worker, so an operator can always stop the learning.
        await run_in_threadpool(
            call.records.edit, task_id, lambda record, _: record.set_frozen(frozen)
        )
    return await describe(call, task_id)


@router.delete("/{task_id}", status_code=204)
def delete_task(task_id: str, call: Calling) -> None:
    """Delete the task with its buffer, labels and snapshots."""
    call.records.delete(task_id)
    with contextlib.suppress(ServiceError):  # a queue that is down has lost its pixels anyway
        call.backend.broker.drop_pixels(jobs.pixel_prefix(task_id))
        call.backend.thumbnails.drop(task_id)


@router.post("/{task_id}/adapt", responses={202: {"model": TaskReply, "description": "Not yet"}})
async def adapt(
    task_id: str,
    call: Calling,
    response: Response,
    wait: Annotated[float | None, Query(ge=0, le=3600, description="Seconds.")] = None,
) -> TaskReply:
    """Answer once all the learning due for the images accepted so far is published."""
    if not await call.settle(task_id, wait):
        response.status_code = 202
    return await describe(call, task_id)


@router.post("/{task_id}/reset")
async def reset(task_id: str, call: Calling) -> TaskReply:
    """Go back to zero-shot and empty the stream buffer. Labels and snapshots stay."""
    await call.control(jobs.ResetTask(task=task_id))
    return await describe(call, task_id)
