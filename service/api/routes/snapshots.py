from typing import Annotated

from fastapi import APIRouter, Query, Response

from clipshift.service import jobs
from clipshift.service.api.backend import LEARNING_PATIENCE, Calling
from clipshift.service.api.routes.tasks import describe
from clipshift.service.api.schema import NewSnapshot, RestoredTask, SnapshotList
from clipshift.service.api.uploads import is_multipart
from clipshift.service.errors import ServiceError
from clipshift.service.results import SnapshotInfo
from clipshift.service.spec import Identifier
from clipshift.service.store import Shelf, TaskRecord, Writes
from clipshift.service.store.records import remove_snapshot

router = APIRouter(prefix="/tasks/{task_id}/snapshots", tags=["snapshots"])

_BYTES = "application/octet-stream"
_FILE = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}


@router.post("", status_code=201)
async def take_snapshot(task_id: str, new: NewSnapshot, call: Calling) -> SnapshotInfo:
    """Keep the task as it is now, with every image and label that it has acknowledged."""
    await call.settle(task_id, LEARNING_PATIENCE, practice=True)
    return await call.control(jobs.TakeSnapshot(new.name, task=task_id), SnapshotInfo)


@router.get("")
def list_snapshots(task_id: str, call: Calling) -> SnapshotList:
    return {"snapshots": call.records.snapshots(task_id)}


@router.get("/{name}", response_class=Response, responses={200: _FILE})
def download_snapshot(task_id: str, name: Identifier, call: Calling) -> Response:
    """A safetensors file. It holds embeddings of the task's images."""
    data = call.records.snapshot(task_id, name)
    headers = {"Content-Disposition": f'attachment; filename="{task_id}-{name}.safetensors"'}
    return Response(data, headers=headers, media_type=_BYTES)


@router.put("/{name}", status_code=201, openapi_extra={"requestBody": _FILE | {"required": True}})
async def import_snapshot(task_id: str, name: Identifier, call: Calling) -> SnapshotInfo:
    """Store a downloaded file. Restore or pin it to answer with it."""
    await call.backend.record(task_id)  # refuses an unknown task before a large body is read
    if is_multipart(call.request):
        raise ServiceError("invalid_request", "Send the file itself, not a form (curl: -T file).")
    job = jobs.ImportSnapshot(name, await call.request.body(), task=task_id)
    return await call.control(job, SnapshotInfo)


@router.delete("/{name}", status_code=204)
def delete_snapshot(task_id: str, name: Identifier, call: Calling) -> None:
    def delete(_: TaskRecord, writes: Writes) -> None:
        call.records.snapshot(task_id, name, Shelf.SNAPSHOT_INFO)
        remove_snapshot(name, writes)

    call.records.edit(task_id, delete)


@router.post("/{name}/restore")
async def restore_snapshot(
    task_id: str,
    name: Identifier,
    call: Calling,
    keep_labels: Annotated[bool, Query(description="Keep the task's own labels too.")] = False,
) -> RestoredTask:
    """Make the task what the snapshot was. What it replaces is kept as the snapshot `backup`."""
    backup = await call.control(jobs.RestoreSnapshot(name, keep_labels, task=task_id), str)
    if keep_labels:
        await call.settle(task_id, LEARNING_PATIENCE)
    return {**await describe(call, task_id), "backup": backup}
