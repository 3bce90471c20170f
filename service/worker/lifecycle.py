"""Creating a task, and the changes that publish a version without learning."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from msgspec import json

from clipshift.adapters.core.buffer import Buffer, no_images
from clipshift.adapters.core.deferral import with_cascade
from clipshift.adapters.core.method import Method
from clipshift.adapters.core.review import review
from clipshift.adapters.core.version import Version
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import ChangeTask, CreateTask, ResetTask
from clipshift.service.spec import TaskSpec, parse
from clipshift.service.store import Document, Shelf, TaskRecord, Writes
from clipshift.service.store.records import HOPEFUL_ATTEMPTS, busy, new_token
from clipshift.service.worker import inbox, status
from clipshift.service.worker.catalog import Catalog, Published
from clipshift.service.worker.history import History
from clipshift.service.worker.models import filled_in
from clipshift.service.worker.shelves import pack_images, pack_state, write_buffer, write_spec

_rewriting: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()  # by task


@dataclass(frozen=True)
class Rewrite:
    """What a task is to become. The two functions run inside the transaction."""

    spec: TaskSpec
    version: Version
    buffer: Callable[[Buffer], Buffer]
    finish: Callable[[TaskRecord, Writes], None]


def create(catalog: Catalog, job: CreateTask) -> bool:
    """Whether the task is new, as against a repeat of the request that made it."""
    records, spec = catalog.records, parse(TaskSpec, job.spec)
    request = json.encode(spec.model_dump(), order="sorted")
    existing = records.store.read(job.task, Shelf.DOCUMENTS, [Document.REQUEST, Document.SPEC])
    if existing.get(Document.REQUEST) == request:
        return False
    backbone = catalog.models.named(spec.model)
    version = Version.first(catalog.models.new_method(spec, backbone))
    spec = filled_in(spec, version.method)
    if existing and json.decode(existing[Document.SPEC]) == spec.model_dump():
        return False  # the same task, with some defaults spelled out
    if existing:
        raise ServiceError(
            "task_exists",
            f"Task {job.task!r} exists with another spec. Change it, or choose another id.",
        )

    record = TaskRecord(model=backbone.name, fingerprint=backbone.fingerprint)
    writes = _documents(spec, version, Buffer(no_images(backbone)))
    writes[Shelf.DOCUMENTS][Document.REQUEST] = request
    if not records.create(job.task, record, writes):
        return create(catalog, job)  # someone else was first
    catalog.remember(job.task, Published(record, spec, version))
    return True


def change(catalog: Catalog, job: ChangeTask) -> None:
    @functools.cache  # a retry need not embed the classes again
    def method_for(fields: bytes, old: Method) -> tuple[TaskSpec, Method]:
        spec, words = parse(TaskSpec, fields), old.vocabulary
        same = ([c.name for c in spec.classes], spec.templates) == (words.names, words.templates)
        checked = same and [c.descriptions for c in spec.classes] == words.descriptions
        method = catalog.models.new_method(
            spec, words.backbone, words.zero_shot if checked else None
        )
        return filled_in(spec, method), method

    def finish(record: TaskRecord, writes: Writes) -> None:
        History(catalog.records.store, job.task).merge(job.merge, writes)
        if job.frozen is not None:
            record.set_frozen(job.frozen)

    def plan(old: Published, buffer: Buffer) -> Rewrite:
        fields = old.spec.model_dump()
        fields["classes"] = job.classes or _merged(fields["classes"], job.merge)
        fields["template"] = job.template or fields["template"]
        fields["options"] |= job.options or {}
        labelled = {label.label for label in buffer.labels.values()}
        _check_merge(job.merge, {*old.spec.labels, *labelled}, {c["id"] for c in fields["classes"]})
        spec, method = method_for(json.encode(fields), old.method)
        version = with_cascade(old.version.carried_to(method, job.merge), buffer.merging(job.merge))
        return Rewrite(spec, version, lambda buffer: buffer.merging(job.merge), finish)

    rewrite(catalog, job.task, plan)


def _merged(classes: list[dict[str, Any]], moves: Mapping[str, str]) -> list[dict[str, Any]]:
    """A class goes if it is merged into one that stays, and otherwise takes its new id."""
    taken, merged = {entry["id"] for entry in classes} - moves.keys(), []
    for entry in classes:
        if (new := moves.get(entry["id"])) is None:
            merged.append(entry)
        elif new not in taken:
            taken.add(new)
            named_by_id = entry["name"] == entry["id"] and "state" not in entry
            merged.append(entry | {"id": new, "name": new if named_by_id else entry["name"]})
    return merged


def _check_merge(moves: Mapping[str, str], sources: set[str | None], targets: set[str]) -> None:
    for old, new in moves.items():
        if old not in sources:
            raise ServiceError("invalid_request", f"merge: no class or label has the id {old!r}")
        if new not in targets:
            raise ServiceError("invalid_request", f"merge: {new!r} is not among the classes")


def reset(catalog: Catalog, job: ResetTask) -> None:
    def plan(old: Published, buffer: Buffer) -> Rewrite:
        def finish(record: TaskRecord, writes: Writes) -> None:
            inbox.replace(catalog.records, job.task, buffer.images[:0], record, writes)
            # Labelled images are stamped anew, as the oldest.
            kept = catalog.buffer(job.task, record).labelled_only()
            writes[Shelf.IMAGES] |= pack_images(kept.images)
            History(catalog.records.store, job.task).clear(kept.labels, writes)

        return Rewrite(old.spec, Version.first(old.method), Buffer.labelled_only, finish)

    rewrite(catalog, job.task, plan)


def rewrite(catalog: Catalog, task_id: str, plan: Callable[[Published, Buffer], Rewrite]) -> None:
    """Publish what `plan` returns, and void any update under way.

    Planning takes longer than a busy task stays the same, so it runs outside the transaction.
    Images, labels and versions that come meanwhile do not outdate it; only another rewrite does.
    """
    with _rewriting.setdefault(task_id, threading.Semaphore()):
        if not any(_attempt(catalog, task_id, plan) for _ in range(2 * HOPEFUL_ATTEMPTS)):
            raise busy(task_id)


def _attempt(catalog: Catalog, task_id: str, plan: Callable[[Published, Buffer], Rewrite]) -> bool:
    old = catalog.published(task_id)
    seen = catalog.buffer(task_id, old.record)
    new = plan(old, seen)
    documents = _documents(new.spec, new.version, new.buffer(seen))

    def commit(record: TaskRecord, writes: Writes) -> TaskRecord | None:
        if record.epoch != old.record.epoch:
            return None
        before = catalog.buffer(task_id, record)
        after = new.buffer(before)
        writes |= documents
        new.finish(record, writes)
        # An update may have evicted images that the planned version still refers to.
        after = replace(after, images=after.images.joined(new.version.images))
        write_buffer(before, after, record, writes)
        record.epoch, record.version = new_token(), record.version + 1
        record.revision += 1
        record.routed, record.deferred = 0, None
        return record

    if record := catalog.records.edit(task_id, commit, costly=True):
        version = replace(new.version, number=record.version)
        catalog.remember(task_id, Published(record, new.spec, version))
    return record is not None


def _documents(spec: TaskSpec, version: Version, buffer: Buffer) -> Writes:
    writes: Writes = defaultdict(dict)
    write_spec(spec, version, writes)
    writes[Shelf.DOCUMENTS] |= status.describe(version, review(version, buffer), None)
    writes[Shelf.DOCUMENTS][Document.STATE] = pack_state(version)
    return writes
