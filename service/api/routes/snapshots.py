from fastapi import APIRouter, Response

from clipshift.service import jobs
from clipshift.service.api.backend import Calling
from clipshift.service.api.routes.tasks import describe
from clipshift.service.api.schema import NewSnapshot, SnapshotList, TaskReply
from clipshift.service.api.uploads import is_multipart
from clipshift.service.errors import ServiceError
from clipshift.service.results import SnapshotInfo
from clipshift.service.spec import Identifier
from clipshift.service.store import Head, Shelf, Writes

router = APIRouter(prefix="/tasks/{task_id}/snapshots", tags=["snapshots"])

_BYTES = "application/octet-stream"
_FILE = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}


@router.post("", status_code=201)
async def take_snapshot(task_id: str, new: NewSnapshot, call: Calling) -> SnapshotInfo:
    """Name the current version."""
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
    await call.backend.head(task_id)  # refuses an unknown task before a large body is read
    if is_multipart(call.request):
        raise ServiceError("invalid_request", "Send the file itself, not a form (curl: -T file).")
    job = jobs.ImportSnapshot(name, await call.request.body(), task=task_id)
    return await call.control(job, SnapshotInfo)


@router.delete("/{name}", status_code=204)
def delete_snapshot(task_id: str, name: Identifier, call: Calling) -> None:
    def delete(_: Head, writes: Writes) -> None:
        call.records.snapshot(task_id, name, Shelf.SNAPSHOT_INFO)
        writes[Shelf.SNAPSHOTS][name] = writes[Shelf.SNAPSHOT_INFO][name] = None

    call.records.edit(task_id, delete)


@router.post("/{name}/restore")
async def restore_snapshot(task_id: str, name: Identifier, call: Calling) -> TaskReply:
    """Publish the snapshot as a new version, and go on learning from there."""
    await call.control(jobs.RestoreSnapshot(name, task=task_id))
    return await describe(call, task_id)
