"""Taking, importing, restoring and answering with named snapshots."""

from datetime import UTC, datetime

from msgspec import json

from clipshift.adapters.core import snapshot, tensor_files
from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.linearise import linear_stand_in
from clipshift.adapters.core.snapshot import Snapshot
from clipshift.adapters.core.update import obeying
from clipshift.adapters.core.version import Version
from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import ImportSnapshot, RestoreSnapshot, TakeSnapshot
from clipshift.service.results import SnapshotInfo
from clipshift.service.spec import TaskSpec
from clipshift.service.store import Records, Shelf, TaskRecord, Writes
from clipshift.service.store.records import new_token, remove_snapshot
from clipshift.service.worker import inbox
from clipshift.service.worker.catalog import Catalog, Published
from clipshift.service.worker.history import History
from clipshift.service.worker.lifecycle import Rewrite, rewrite
from clipshift.service.worker.models import filled_in
from clipshift.service.worker.shelves import pack_images


def take(catalog: Catalog, job: TakeSnapshot) -> SnapshotInfo:
    _check_room(catalog.records, job.task, job.name)  # before the work, as well as after
    now = catalog.records.read_steadily(
        job.task,
        lambda _: _capture(catalog, job.task),
        basis=lambda record: (record.publication, record.changes),
    )
    data = snapshot.write(now, linear_stand_in(now.version, now.buffer))
    return _save(catalog.records, job.task, job.name, data)


def import_file(catalog: Catalog, job: ImportSnapshot) -> SnapshotInfo:
    _open(catalog, job.task, job.data)
    return _save(catalog.records, job.task, job.name, job.data)


def restore(catalog: Catalog, job: RestoreSnapshot) -> str:
    """Returns the name of the automatic snapshot that keeps what was replaced."""
    records, backup = catalog.records, f"before-restore-{new_token()[:8]}"
    saved = _open(catalog, job.task, records.snapshot(job.task, job.name))
    method = saved.version.method

    def restored(own: Buffer) -> Buffer:
        buffer = saved.buffer
        if job.keep_labels:
            # One whose class the snapshot lacks would only put the snapshot's own label out of use.
            known = {None, *method.vocabulary.ids}
            kept = {
                i: x for i, x in own.labels.items() if x.label in known or i not in buffer.labels
            }
            buffer = buffer.labelling(own.images.only(kept), kept)
        limits.check_labels(len(buffer.labels))
        return buffer

    def plan(old: Published, own: Buffer) -> Rewrite:
        version, buffer = saved.version, restored(own)
        if buffer.progress != saved.buffer.progress:
            version = version.followed_by(obeying(method, version.state, buffer), buffer.images)
        stand_in = linear_stand_in(old.version, own)  # too slow for the transaction

        def finish(record: TaskRecord, writes: Writes) -> None:
            data = snapshot.write(replaced := _capture(catalog, job.task), stand_in)
            _shelve(backup, data, writes, automatic=True)
            earlier = [info for info in records.snapshots(job.task) if info.get("automatic")]
            for info in earlier[: max(0, len(earlier) + 1 - limits.AUTOMATIC_SNAPSHOTS)]:
                remove_snapshot(info["name"], writes)
            inbox.replace(records, job.task, saved.pending, record, writes)
            # All of them, since one that the task also holds may have another stamp there.
            writes[Shelf.IMAGES] |= pack_images(held := restored(replaced.buffer).images)
            History(records.store, job.task).clear([*held.ids, *saved.pending.ids], writes)

        spec = filled_in(TaskSpec.model_validate(saved.spec), method)
        return Rewrite(spec, version, restored, finish)

    rewrite(catalog, job.task, plan)
    return backup


def pinned(catalog: Catalog, task_id: str, name: str) -> Version:
    # Tagged with its listing, since a deleted snapshot's name can be used again.
    listing = catalog.records.snapshot(task_id, name, Shelf.SNAPSHOT_INFO)
    if not (version := catalog.cache.get(task_id, ("snapshot", name), listing)):
        version = _open(catalog, task_id, catalog.records.snapshot(task_id, name)).version
        catalog.cache.put(task_id, ("snapshot", name), version, listing)
    return version


def holding(records: Records, task_id: str, image_id: str) -> list[str]:
    files = (
        (name, data)
        for info in records.snapshots(task_id)
        for name, data in records.store.read(task_id, Shelf.SNAPSHOTS, [info["name"]]).items()
    )
    return [name for name, data in files if image_id in tensor_files.metadata(data)["image_ids"]]


def _capture(catalog: Catalog, task_id: str) -> Snapshot:
    """Consistent only if the buffer does not change meanwhile."""
    task = catalog.published(task_id)
    buffer, pending = catalog.buffer(task_id, task.record), catalog.inbox(task_id, task.record)
    return Snapshot(task.spec.model_dump(), task.version, buffer, pending)


def _open(catalog: Catalog, task_id: str, data: bytes) -> Snapshot:
    return catalog.models.open_snapshot(data, catalog.backbone(catalog.records.get(task_id)))


def _check_room(records: Records, task_id: str, name: str) -> None:
    infos = records.snapshots(task_id)
    if any(info["name"] == name for info in infos):
        raise ServiceError("snapshot_exists", f"The snapshot name {name!r} is taken.")
    if sum(not info.get("automatic") for info in infos) >= limits.SNAPSHOTS:
        message = f"The task has {limits.SNAPSHOTS} snapshots. Delete one."
        raise ServiceError("limit_reached", message)


def _save(records: Records, task_id: str, name: str, data: bytes) -> SnapshotInfo:
    def commit(_: TaskRecord, writes: Writes) -> SnapshotInfo:
        _check_room(records, task_id, name)
        return _shelve(name, data, writes, automatic=False)

    return records.edit(task_id, commit, costly=True)


def _shelve(name: str, data: bytes, writes: Writes, *, automatic: bool) -> SnapshotInfo:
    if len(data) > limits.SNAPSHOT_BYTES:  # it could not be imported again
        raise ServiceError(
            "limit_reached",
            f"A snapshot of the task would exceed {limits.SNAPSHOT_BYTES // limits.MB} MB. "
            "Lower its buffer_size.",
        )
    header = tensor_files.metadata(data)
    info = SnapshotInfo(
        name=name,
        version=header["version"],
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        bytes=len(data),
        checksum=header["checksum"],
        automatic=automatic,
    )
    writes[Shelf.SNAPSHOTS][name], writes[Shelf.SNAPSHOT_INFO][name] = data, json.encode(info)
    return info
