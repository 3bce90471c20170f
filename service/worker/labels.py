"""Users' labels: examples, feedback, and forgetting an image."""

from collections.abc import Callable, Mapping

from msgspec import json

from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.features import Images
from clipshift.adapters.core.labels import Label
from clipshift.adapters.core.update import has_nothing_to_learn
from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import AddExamples, ForgetImage, GiveFeedback
from clipshift.service.store import Shelf, TaskRecord, Writes, entries
from clipshift.service.worker import inbox, snapshots
from clipshift.service.worker.catalog import Catalog, Published
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.lifecycle import Rewrite, rewrite
from clipshift.service.worker.shelves import pack_images


def add_examples(catalog: Catalog, encoder: Encoder, job: AddExamples) -> None:
    task, image_ids = catalog.published(job.task), [image.id for image in job.images]
    labels = dict(zip(image_ids, job.labels, strict=True))
    _check_known(task, labels)
    sent = pack_images(Images.of(image_ids, encoder.features(task.method, job.task, job.images)))
    _store(catalog, job.task, task, labels, lambda _: sent)


def give_feedback(catalog: Catalog, job: GiveFeedback) -> None:
    def waiting(image_ids: set[str]) -> dict[str, bytes]:
        # In the order in which an image moves, so that it cannot slip between the two reads.
        found = catalog.records.store.read(job.task, Shelf.INBOX, image_ids)
        found |= catalog.records.store.read(job.task, Shelf.IMAGES, image_ids - found.keys())
        if len(found) < len(image_ids):
            raise ServiceError(
                "image_gone",
                "The task holds no such image_id. "
                f"Send the image to POST /tasks/{job.task}/examples.",
            )
        return found

    _store(catalog, job.task, catalog.published(job.task), {job.image_id: job.label}, waiting)


def _check_known(task: Published, labels: Mapping[str, Label]) -> None:
    class_ids = task.version.vocabulary.ids
    if unknown := {label.label for label in labels.values()} - {None, *class_ids}:
        raise ServiceError(
            "invalid_request",
            f"No class has the id {unknown.pop()!r}. The ids begin {class_ids[:10]}.",
        )


def _store(
    catalog: Catalog,
    task_id: str,
    task: Published,
    labels: Mapping[str, Label],
    find: Callable[[set[str]], Mapping[str, bytes]],
) -> None:
    """`find` gives the entries of the images that the buffer lacks."""
    records = catalog.records

    def commit(record: TaskRecord, writes: Writes) -> None:
        if record.origin != task.record.origin:
            raise ServiceError("task_not_found", f"Task {task_id!r} has been deleted.")
        _check_known(
            task if record.epoch == task.record.epoch else catalog.published(task_id), labels
        )
        old = records.labels(task_id, labels)
        if added := len(labels) - len(old):
            limits.check_labels(len(records.store.keys(task_id, Shelf.LABELS)) + added)
        lacking = labels.keys() - records.store.read(task_id, Shelf.IMAGES, labels).keys()
        found = find(lacking)
        for image_id in lacking:
            features = entries.unpack(found[image_id]).features
            writes[Shelf.IMAGES][image_id] = entries.Entry(record.progress.images, features).pack()
        if changed := dict(labels.items() - old.items()):
            writes[Shelf.LABELS] |= {i: json.encode(label) for i, label in changed.items()}
            record.progress = record.progress.plus(labels=len(changed))
            record.revision += 1

    records.edit(task_id, commit)


def forget(catalog: Catalog, job: ForgetImage) -> list[str]:
    """Returns the names of the snapshots that still hold the image."""
    records, image_id = catalog.records, job.image_id
    holders = snapshots.holding(records, job.task, image_id)
    if not any(records.store.read(job.task, s, [image_id]) for s in (Shelf.INBOX, Shelf.IMAGES)):
        if holders:
            return holders
        raise ServiceError("image_not_found", f"The task holds no image {image_id!r}.")

    def without(buffer: Buffer) -> Buffer:
        return buffer.without([image_id])

    def finish(record: TaskRecord, writes: Writes) -> None:
        inbox.remove(records, job.task, [image_id], record, writes)

    def plan(old: Published, buffer: Buffer) -> Rewrite:
        state = old.version.state.without(image_id)
        if has_nothing_to_learn(old.method, without(buffer)):
            state = old.method.start()
        return Rewrite(
            old.spec, old.version.followed_by(state, old.version.images), without, finish
        )

    rewrite(catalog, job.task, plan)
    return holders
