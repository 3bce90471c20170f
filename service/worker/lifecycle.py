"""Creating a task, and the changes that publish a version without learning."""

import functools
from collections import defaultdict
from collections.abc import Callable

from msgspec import json

from clipshift.adapters.core.method import State
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import ChangeTask, CreateTask, ResetTask
from clipshift.service.spec import TaskSpec, parse
from clipshift.service.store import Head, Part, Shelf, Writes
from clipshift.service.store.records import new_epoch
from clipshift.service.worker import inbox
from clipshift.service.worker.catalog import Catalog, write_status, write_task, write_version
from clipshift.service.worker.holdings import Holdings, discard
from clipshift.service.worker.review import review
from clipshift.service.worker.task import Task, Version

LESSON = 32  # images' worth of learning that any change of labels sets off


def create(catalog: Catalog, job: CreateTask) -> bool:
    """Whether the task is new, as against a repeat of the request that made it."""
    records, spec = catalog.records, parse(TaskSpec, job.spec)
    request = json.encode(spec.model_dump(), order="sorted")
    existing = records.store.read(job.task, Shelf.PARTS, [Part.REQUEST, Part.SPEC])
    if existing.get(Part.REQUEST) == request:
        return False
    task = catalog.models.new_task(spec, catalog.models.named(spec.model))
    if existing and json.decode(existing[Part.SPEC]) == task.spec.model_dump():
        return False  # the same task, with some defaults spelled out
    if existing:
        raise ServiceError(
            "task_exists",
            f"Task {job.task!r} exists with another spec. Change it, or choose another id.",
        )

    head = Head(model=task.backbone.name, fingerprint=task.backbone.fingerprint)
    holdings = Holdings(task, {}, {})
    version = holdings.version(0, task.method.start())
    writes: Writes = defaultdict(dict, {Shelf.PARTS: {Part.REQUEST: request}})
    write_task(task, writes)
    write_version(version, head, writes)
    write_status(review(version, holdings).status, writes)
    if not records.create(job.task, head, writes):
        return create(catalog, job)  # someone else was first
    catalog.remember(job.task, head, version)
    return True


def change(catalog: Catalog, job: ChangeTask) -> None:
    @functools.cache  # a retry need not embed the classes again
    def changed(old: Task) -> Task:
        fields = old.spec.model_dump()
        fields["classes"] = job.classes or fields["classes"]
        fields["options"] |= job.options or {}
        zero_shot = None if job.classes else old.vocabulary.zero_shot
        return catalog.models.new_task(parse(TaskSpec, fields), old.backbone, zero_shot)

    def rewrite(old: Version, held: Holdings) -> tuple[Holdings, State]:
        task = changed(old.task)
        state = task.method.carry_over(old.state, old.task.vocabulary.ids)
        return Holdings(task, held.entries, held.labels), state

    def finish(head: Head, _: Writes) -> None:
        if job.frozen is not None:
            head.set_frozen(job.frozen)

    start_epoch(catalog, job.task, rewrite, finish)


def reset(catalog: Catalog, job: ResetTask) -> None:
    def rewrite(_: Version, held: Holdings) -> tuple[Holdings, State]:
        return held.only([]), held.task.method.start()

    def finish(head: Head, writes: Writes) -> None:
        inbox.empty(catalog.records, job.task, head, writes)
        labels = len(catalog.records.store.keys(job.task, Shelf.LABELS))
        head.clock = max(LESSON, labels) if labels else 0

    start_epoch(catalog, job.task, rewrite, finish)


def start_epoch(
    catalog: Catalog,
    task_id: str,
    rewrite: Callable[[Version, Holdings], tuple[Holdings, State]],
    finish: Callable[[Head, Writes], None],
) -> None:
    """Publish the holdings and state that `rewrite` returns, and void any update under way.

    Rewriting takes longer than a busy task's head stays the same, so it runs outside the
    transaction and reruns only if its inputs changed. `finish` runs inside, and must be quick.
    """
    records = catalog.records

    def attempt() -> bool:
        seen, old = catalog.published(task_id)
        before = Holdings.read(records, task_id, old.task)
        if records.head(task_id).contents != seen.contents:
            return False
        after, state = rewrite(old, before)
        version = after.version(old.number + 1, state)
        status = review(version, after).status

        def commit(head: Head, writes: Writes) -> bool:
            if head.contents != seen.contents:
                return False
            head.epoch = new_epoch()
            head.revision += 1
            write_task(after.task, writes)
            write_version(version, head, writes)
            write_status(status, writes)
            discard(records, task_id, before.entries.keys() - after.entries.keys(), writes)
            writes[Shelf.IMAGES] |= dict(after.entries.items() - before.entries.items())
            writes[Shelf.LABELS] |= dict.fromkeys(before.labels.keys() - after.labels.keys())
            for image_id in after.labels.keys() - before.labels.keys():
                writes[Shelf.LABELS][image_id] = json.encode(after.labels[image_id])
            finish(head, writes)
            return True

        return records.edit(task_id, commit)

    while not attempt():
        pass
