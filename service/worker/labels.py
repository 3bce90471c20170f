"""Users' labels: examples, feedback, taking one back, and forgetting an image."""

from collections.abc import Callable, Iterable, Mapping

from msgspec import json

from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.deferral import with_cascade
from clipshift.adapters.core.features import Images
from clipshift.adapters.core.labels import Label
from clipshift.adapters.core.update import has_nothing_to_learn
from clipshift.adapters.core.version import Version
from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import AddExamples, ForgetImage, GiveFeedback, TakeLabelBack
from clipshift.service.store import Shelf, TaskRecord, Writes, entries
from clipshift.service.worker import inbox, snapshots
from clipshift.service.worker.catalog import Catalog, Published
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.history import History
from clipshift.service.worker.intake import to_store
from clipshift.service.worker.lifecycle import Rewrite, rewrite
from clipshift.service.worker.shelves import pack_images
from clipshift.service.worker.skipped import Skipped


def add_examples(catalog: Catalog, encoder: Encoder, job: AddExamples) -> None:
    task, image_ids = catalog.published(job.task), [image.id for image in job.images]
    labels = dict(zip(image_ids, job.labels, strict=True))
    check_known(task.version, (label.label for label in labels.values()))
    sent = pack_images(Images.of(image_ids, encoder.features(task.method, job.task, job.images)))

    def note(record: TaskRecord, writes: Writes) -> None:
        History(catalog.records.store, job.task).note_examples(job.images, record, writes)
        writes[Shelf.THUMBNAILS] |= to_store(task, job.images)

    _store(catalog, job.task, task, labels, lambda _: sent, note)


def give_feedback(catalog: Catalog, skipped: Skipped, job: GiveFeedback) -> None:
    task, history = catalog.published(job.task), skipped.history
    caught_up = skipped.catch_up(task.method, job.labels)

    def held(image_ids: set[str]) -> dict[str, bytes]:
        found = history.unless_forgotten(caught_up) | history.find(image_ids)
        if gone := sorted(image_ids - found.keys()):
            raise ServiceError(
                "image_gone",
                f"The task holds no image with the image_id {', '.join(gone[:10])}, so no label "
                f"was kept. Send the image itself to POST /tasks/{job.task}/examples.",
            )
        return found

    _store(catalog, job.task, task, job.labels, held)


def take_back(catalog: Catalog, job: TakeLabelBack) -> Label:
    records, image_id = catalog.records, job.image_id

    def commit(record: TaskRecord, writes: Writes) -> Label:
        if not (label := records.labels(job.task, [image_id]).get(image_id)):
            raise ServiceError("label_not_found", f"The task has no label for {image_id!r}.")
        writes[Shelf.LABELS][image_id] = None
        # As the stream's newest, or one that was labelled long ago would age out at once.
        for entry in records.store.read(job.task, Shelf.IMAGES, [image_id]).values():
            writes[Shelf.IMAGES][image_id] = entries.restamped(entry, record.progress.images)
        record.progress = record.progress.plus(labels=1)
        record.revision += 1
        return label

    if not (label := records.edit(job.task, commit)).holdout:
        _drop_untaught_prompt(catalog, job.task)
    return label


def _drop_untaught_prompt(catalog: Catalog, task_id: str) -> None:
    """Steps on a label cannot be taken back one by one, but the last example takes them all."""
    task = catalog.published(task_id)
    taught = any(not label.holdout for label in catalog.records.labels(task_id).values())
    if task.version.state.steps and not (taught or task.record.frozen):
        rewrite(
            catalog,
            task_id,
            lambda old, _: Rewrite(
                old.spec, Version.first(old.method), lambda same: same, _nothing
            ),
        )


def _nothing(record: TaskRecord, writes: Writes) -> None:
    pass


def check_known(version: Version, labels: Iterable[str | None]) -> None:
    class_ids = version.vocabulary.ids
    if unknown := set(labels) - {None, *class_ids}:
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
    finish: Callable[[TaskRecord, Writes], None] = _nothing,
) -> None:
    """`find` gives the entries of the images that the buffer lacks."""
    records = catalog.records

    def commit(record: TaskRecord, writes: Writes) -> None:
        if record.origin != task.record.origin:
            raise ServiceError("task_not_found", f"Task {task_id!r} has been deleted.")
        now = task if record.epoch == task.record.epoch else catalog.published(task_id)
        check_known(now.version, (label.label for label in labels.values()))
        old = records.labels(task_id, labels)
        if added := len(labels) - len(old):
            limits.check_labels(len(records.store.keys(task_id, Shelf.LABELS)) + added)
        lacking = labels.keys() - records.store.read(task_id, Shelf.IMAGES, labels).keys()
        found = find(lacking)
        for image_id in lacking:
            entry = entries.restamped(found[image_id], record.progress.images)
            writes[Shelf.IMAGES][image_id] = entry
        if changed := dict(labels.items() - old.items()):
            writes[Shelf.LABELS] |= {i: json.encode(label) for i, label in changed.items()}
            record.progress = record.progress.plus(labels=len(changed))
            record.revision += 1
        finish(record, writes)

    records.edit(task_id, commit)


def forget(catalog: Catalog, job: ForgetImage) -> list[str]:
    """Returns the names of the snapshots that still hold the image."""
    records, image_id = catalog.records, job.image_id
    holders = snapshots.holding(records, job.task, image_id)
    if not (history := History(records.store, job.task)).has(image_id):
        if holders:
            return holders
        raise ServiceError("image_not_found", f"The task holds no image {image_id!r}.")

    def without(buffer: Buffer) -> Buffer:
        return buffer.without([image_id])

    def finish(record: TaskRecord, writes: Writes) -> None:
        inbox.remove(records, job.task, [image_id], record, writes)
        history.forget(image_id, writes)

    def plan(old: Published, buffer: Buffer) -> Rewrite:
        state = old.version.state.without(image_id)
        if has_nothing_to_learn(old.method, without(buffer)):
            state = old.method.start()
        version = with_cascade(old.version.followed_by(state, old.version.images), without(buffer))
        return Rewrite(old.spec, version, without, finish)

    rewrite(catalog, job.task, plan)
    return holders
