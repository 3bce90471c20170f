"""What a task takes from the images that it has answered, in one transaction."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from clipshift.adapters.core.features import Images
from clipshift.service.broker import Broker, Pool
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import Classify, Image, pixel_key, pixel_prefix
from clipshift.service.limits import MB
from clipshift.service.results import Answer
from clipshift.service.settings import Settings
from clipshift.service.store import Shelf, TaskRecord, Writes
from clipshift.service.thumbnails import Thumbnails
from clipshift.service.worker import inbox
from clipshift.service.worker.catalog import Catalog, Published
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.history import History
from clipshift.service.worker.routing import Question
from clipshift.service.worker.shelves import pack_images


@dataclass(frozen=True)
class Intake:
    catalog: Catalog
    encoder: Encoder
    broker: Broker
    thumbnails: Thumbnails
    settings: Settings

    def __call__(self, job: Classify, question: Question, answers: Sequence[Answer]) -> None:
        records, task = self.catalog.records, self.catalog.published(job.task)
        arrivals = None if task.record.frozen else self._arrivals(job, task, question)
        skipped = [] if arrivals is None else [i for i in job.images if i.id not in arrivals.places]

        def commit(record: TaskRecord, writes: Writes, listed: bool) -> bool:
            if record.origin != task.record.origin:
                return False
            taken = None if record.frozen else arrivals
            if taken and job.learn:
                inbox.take_in(records, job.task, task.method, taken, record, writes)
            if listed:
                missed = set() if record.frozen else {image.id for image in skipped}
                history = History(records.store, job.task)
                history.note_answers(job.images, answers, missed, record, writes)
                writes[Shelf.RECENT] |= pack_images(taken) if taken else {}
                same = record.epoch == task.record.epoch  # or the option may have been taken back
                current = task if same else self.catalog.published(job.task)
                writes[Shelf.THUMBNAILS] |= to_store(current, job.images)
                if same and task.method.cascades and question.version.method.cascades:
                    deferred = sum(said["answered_by"] == "model" for said in answers)
                    record.note_routing(len(answers), deferred)
            return listed

        try:
            if records.edit(job.task, partial(commit, listed=job.listed)):
                self.thumbnails.keep(job.task, job.images, Pool.PASSING)
                if skipped:
                    self.keep_pixels(job.task, skipped)
        except ServiceError:
            if not job.listed:
                raise
            # The store may be full. No answer is held back for the sake of its own record.
            if arrivals and job.learn:
                records.edit(job.task, partial(commit, listed=False))

    def keep_pixels(self, task_id: str, images: Sequence[Image]) -> None:
        """For a method that looks at them again, or for the label of one that was skipped."""
        pixels = {pixel_key(task_id, image.id): image.pixels for image in images if image.pixels}
        with contextlib.suppress(ServiceError):  # a full queue must still get its replies
            self.broker.keep_pixels(pixels, self.settings.pixel_cache_mb * MB)
        if self.catalog.records.store.record(task_id) is None:  # deleted meanwhile
            self.broker.drop_pixels(pixel_prefix(task_id))

    def _arrivals(self, job: Classify, task: Published, question: Question) -> Images | None:
        method, features, routing = task.method, question.features, question.routing
        image_ids = [image.id for image in job.images]
        # A pinned snapshot may have answered, whose method needs other features.
        suited = {feature.name for feature in method.features} == features.keys()
        if suited and routing and method.cascades:
            arrivals = routing.arrivals(image_ids, features)
        elif suited and not routing:
            arrivals = Images.of(image_ids, features)
        elif job.learn:
            arrivals = Images.of(image_ids, self.encoder.features(method, job.task, job.images))
        else:
            return None  # they were taken in before, and the pixels have not come again
        if job.learn and method.learns_from_stream and method.needs_pixels:
            self.keep_pixels(job.task, [i for i in job.images if i.id in arrivals.places])
        return arrivals


def to_store(task: Published, images: Sequence[Image]) -> dict[str, bytes]:
    """The thumbnails that may reach a disk."""
    keeps = task.method.options.keep_thumbnails
    return {image.id: image.thumbnail for image in images if keeps and image.thumbnail}
