"""Taking, importing, restoring and answering with named snapshots."""

from datetime import UTC, datetime

from msgspec import json

from clipshift.adapters.core.method import State
from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import ImportSnapshot, RestoreSnapshot, TakeSnapshot
from clipshift.service.results import SnapshotInfo
from clipshift.service.store import Head, Records, Shelf, Writes
from clipshift.service.worker import inbox, snapshot_file, tensors
from clipshift.service.worker.catalog import Catalog
from clipshift.service.worker.holdings import Holdings, in_order
from clipshift.service.worker.lifecycle import start_epoch
from clipshift.service.worker.snapshot_file import Snapshot
from clipshift.service.worker.task import Version


def take(catalog: Catalog, job: TakeSnapshot) -> SnapshotInfo:
    def read(_: Head) -> Snapshot:
        head, version = catalog.published(job.task)
        holdings = Holdings.read(catalog.records, job.task, version.task)
        views = catalog.records.store.read(job.task, Shelf.VIEWS)
        return Snapshot(version, holdings, views, head.clock)

    snapshot = catalog.records.read_steadily(job.task, read)
    return _save(catalog.records, job.task, job.name, snapshot_file.write(snapshot))


def import_file(catalog: Catalog, job: ImportSnapshot) -> SnapshotInfo:
    _open(catalog, job.task, job.data)
    return _save(catalog.records, job.task, job.name, job.data)


def restore(catalog: Catalog, job: RestoreSnapshot) -> None:
    snapshot = _open(catalog, job.task, catalog.records.snapshot(job.task, job.name))
    saved = snapshot.holdings

    def rewrite(current: Version, held: Holdings) -> tuple[Holdings, State]:
        theirs, ours = ({(c.id, c.name) for c in h.task.spec.classes} for h in (saved, held))
        if theirs != ours:
            raise ServiceError(
                "snapshot_mismatch",
                f"The snapshot's classes differ from the task's, as in {min(theirs ^ ours)[0]!r}. "
                "Change the task's classes first, or pin the snapshot when you classify.",
            )
        entries = in_order({**held.only([]).entries, **saved.entries})
        labels = {**saved.labels, **held.labels}
        return Holdings(saved.task, entries, labels), snapshot.version.state

    def finish(head: Head, writes: Writes) -> None:
        inbox.empty(catalog.records, job.task, head, writes)
        writes[Shelf.VIEWS] |= snapshot.views
        head.clock = snapshot.clock

    start_epoch(catalog, job.task, rewrite, finish)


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
    return [name for name, data in files if image_id in tensors.metadata(data)["image_ids"]]


def _open(catalog: Catalog, task_id: str, data: bytes) -> Snapshot:
    head = catalog.records.head(task_id)
    return snapshot_file.read(data, catalog.models.matching(head.model, head.fingerprint))


def _save(records: Records, task_id: str, name: str, data: bytes) -> SnapshotInfo:
    header = tensors.metadata(data)
    info = SnapshotInfo(
        name=name,
        version=header["version"],
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        bytes=len(data),
        checksum=header["checksum"],
    )

    def commit(_: Head, writes: Writes) -> None:
        names = records.store.keys(task_id, Shelf.SNAPSHOT_INFO)
        if name in names:
            raise ServiceError("snapshot_exists", f"The snapshot name {name!r} is taken.")
        if len(names) >= limits.SNAPSHOTS:
            raise ServiceError("limit_reached", f"The task has {len(names)} snapshots. Delete one.")
        writes[Shelf.SNAPSHOTS][name] = data
        writes[Shelf.SNAPSHOT_INFO][name] = json.encode(info)

    records.edit(task_id, commit)
    return info
