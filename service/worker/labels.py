"""Users' labels: examples, feedback, and forgetting an image."""

from collections.abc import Callable, Mapping

from msgspec import json

from clipshift.adapters.core.method import State
from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import AddExamples, ForgetImage, GiveFeedback, Label
from clipshift.service.store import Head, Shelf, Writes
from clipshift.service.worker import snapshots
from clipshift.service.worker.catalog import Catalog
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.holdings import Holdings, pack_entry, restamp
from clipshift.service.worker.lifecycle import LESSON, start_epoch
from clipshift.service.worker.task import Task, Version


def add_examples(catalog: Catalog, encode: Encoder, job: AddExamples) -> None:
    task = catalog.published(job.task)[1].task
    labels = {image.id: label for image, label in zip(job.images, job.labels, strict=True)}
    _check_known(task, labels)
    embeddings = encode(task.backbone, [(job.task, image) for image in job.images])
    entries = {i.id: pack_entry(0, row) for i, row in zip(job.images, embeddings, strict=True)}
    _store(catalog, job.task, labels, lambda: entries)


def give_feedback(catalog: Catalog, job: GiveFeedback) -> None:
    def held() -> dict[str, bytes]:
        # In the order in which an image moves, so that it cannot slip between the two reads.
        for shelf in (Shelf.INBOX, Shelf.IMAGES):
            if entry := catalog.records.store.read(job.task, shelf, [job.image_id]):
                return entry
        raise ServiceError(
            "image_gone",
            f"The task holds no such image_id. Send the image to POST /tasks/{job.task}/examples.",
        )

    labels = {job.image_id: job.label}
    _check_known(catalog.published(job.task)[1].task, labels)
    _store(catalog, job.task, labels, held)


def _check_known(task: Task, labels: Mapping[str, Label]) -> None:
    if unknown := {label.label for label in labels.values()} - {None, *task.vocabulary.ids}:
        raise ServiceError(
            "invalid_request",
            f"No class has the id {unknown.pop()!r}. The ids begin {task.vocabulary.ids[:10]}.",
        )


def _store(
    catalog: Catalog,
    task_id: str,
    labels: Mapping[str, Label],
    entries: Callable[[], dict[str, bytes]],
) -> None:
    def commit(head: Head, writes: Writes) -> None:
        old = catalog.records.labels(task_id, labels)
        changed = [image_id for image_id, label in labels.items() if old.get(image_id) != label]
        held = len(catalog.records.store.keys(task_id, Shelf.LABELS))
        if len(labels) > len(old) and held + len(labels) - len(old) > limits.LABELS:
            raise ServiceError(
                "limit_reached", f"A task holds at most {limits.LABELS:,} labelled images."
            )
        found = entries()
        for stamp, image_id in enumerate(changed, head.clock + 1):
            writes[Shelf.IMAGES][image_id] = restamp(found[image_id], stamp)
            writes[Shelf.LABELS][image_id] = json.encode(labels[image_id])
        if changed:
            head.clock += max(LESSON, len(changed))
            head.revision += 1

    catalog.records.edit(task_id, commit)


def forget(catalog: Catalog, job: ForgetImage) -> list[str]:
    """Returns the names of the snapshots that still hold the image."""
    store, image_id = catalog.records.store, job.image_id
    holders = snapshots.holding(catalog.records, job.task, image_id)
    if not any(store.read(job.task, shelf, [image_id]) for shelf in (Shelf.INBOX, Shelf.IMAGES)):
        if holders:
            return holders
        raise ServiceError("image_not_found", f"The task holds no image {image_id!r}.")

    def rewrite(old: Version, held: Holdings) -> tuple[Holdings, State]:
        entries = {i: entry for i, entry in held.entries.items() if i != image_id}
        labels = {i: label for i, label in held.labels.items() if i != image_id}
        return Holdings(held.task, entries, labels), old.state.without(image_id)

    def finish(head: Head, writes: Writes) -> None:
        head.waiting -= len(store.read(job.task, Shelf.INBOX, [image_id]))
        head.clock += LESSON
        writes[Shelf.INBOX][image_id] = None

    start_epoch(catalog, job.task, rewrite, finish)
    return holders
