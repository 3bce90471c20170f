"""All that a worker can do, with no queue and no thread."""

import uuid
from collections.abc import Sequence
from typing import assert_never

import torch

from clipshift.service import jobs
from clipshift.service.broker import Broker, Pool
from clipshift.service.limits import MB
from clipshift.service.settings import Settings
from clipshift.service.store import Records, TaskRecord, Writes
from clipshift.service.thumbnails import Thumbnails
from clipshift.service.worker import (
    gallery,
    labels,
    lifecycle,
    metrics,
    report,
    snapshots,
    suggestions,
)
from clipshift.service.worker.answering import Answerer
from clipshift.service.worker.catalog import Catalog
from clipshift.service.worker.encoder import Archive, Encoder
from clipshift.service.worker.history import History
from clipshift.service.worker.intake import Intake
from clipshift.service.worker.learner import Learner
from clipshift.service.worker.models import Models
from clipshift.service.worker.scheduler import Scheduler
from clipshift.service.worker.skipped import Skipped


class Engine:
    def __init__(
        self,
        settings: Settings,
        models: Models,
        records: Records,
        broker: Broker,
        archive: Archive | None = None,
    ) -> None:
        self.id = uuid.uuid4().hex
        self.settings, self.records, self.broker = settings, records, broker
        self.scheduler = Scheduler(settings.learner_share)
        self.catalog = Catalog(records, models, settings.task_cache_mb * MB)
        self.encoder = Encoder(archive)
        self.thumbnails = Thumbnails(broker, records.store, settings)
        self._intake = Intake(self.catalog, self.encoder, broker, self.thumbnails, settings)
        self.classify = Answerer(self.catalog, self.encoder, self._intake)
        self.learner = Learner(
            self.id, self.catalog, self.encoder, self._pixels, broker.workers, self.scheduler.pause
        )

    def control(self, job: jobs.ControlJob | jobs.LabelJob) -> object:
        match job:
            case jobs.CreateTask():
                return lifecycle.create(self.catalog, job)
            case jobs.ChangeTask():
                lifecycle.change(self.catalog, job)
                if "keep_thumbnails" in (job.options or ()):
                    self._shelve_thumbnails(job.task)
            case jobs.ResetTask():
                lifecycle.reset(self.catalog, job)
                self.broker.drop_pixels(jobs.pixel_prefix(job.task))
                self.thumbnails.prune(job.task)
            case jobs.AddExamples():
                if self.catalog.published(job.task).method.needs_pixels:
                    self._intake.keep_pixels(job.task, job.images)
                labels.add_examples(self.catalog, self.encoder, job)
                self.thumbnails.keep(job.task, job.images, Pool.CHOSEN)
            case jobs.GiveFeedback():
                labels.give_feedback(self.catalog, self._skipped(job.task), job)
                self.thumbnails.choose(job.task, job.labels)
            case jobs.TakeLabelBack():
                return labels.take_back(self.catalog, job)
            case jobs.ListImages():
                return gallery.page(self._gallery(job.task), job)
            case jobs.Suggest():
                return suggestions.suggest(self._gallery(job.task), job)
            case jobs.MakeReport():
                return report.make(self.catalog, job.task)
            case jobs.ForgetImage():
                self.broker.drop_pixels(jobs.pixel_key(job.task, job.image_id))
                self.thumbnails.drop(job.task, job.image_id)
                return labels.forget(self.catalog, job)
            case jobs.TakeSnapshot():
                return snapshots.take(self.catalog, job)
            case jobs.ImportSnapshot():
                return snapshots.import_file(self.catalog, job)
            case jobs.RestoreSnapshot():
                backup = snapshots.restore(self.catalog, job)
                self.thumbnails.prune(job.task)
                self._shelve_thumbnails(job.task)
                return backup
            case _:
                assert_never(job)
        return None

    def recognises(self, task_id: str, image_id: str) -> bool:
        """Whether the task can do without the image's pixels, having its features archived."""
        method = self.catalog.published(task_id).method
        return not method.needs_pixels and self.encoder.knows(method, image_id)

    def device_works(self) -> bool:
        """After some errors CUDA fails on anything, and only a restart mends it."""
        tower = self.catalog.models.backbones[0].image
        try:
            tower(torch.zeros(1, *tower.size, 3, dtype=torch.uint8)).cpu()
        except RuntimeError as error:
            return isinstance(error, torch.OutOfMemoryError)
        return True

    def _gallery(self, task_id: str) -> gallery.Gallery:
        return gallery.Gallery(self.catalog, self.thumbnails, self._skipped(task_id))

    def _skipped(self, task_id: str) -> Skipped:
        return Skipped(History(self.records.store, task_id), self.encoder, self.broker)

    def _shelve_thumbnails(self, task_id: str) -> None:
        """Make the store follow the task's option, which may just have changed."""

        def commit(_: TaskRecord, writes: Writes) -> None:
            keeps = self.catalog.published(task_id).method.options.keep_thumbnails
            self.thumbnails.shelve(task_id, keeps, writes)

        self.records.edit(task_id, commit, costly=True)

    def _pixels(self, task_id: str, image_ids: Sequence[str]) -> dict[str, bytes]:
        keys = {image_id: jobs.pixel_key(task_id, image_id) for image_id in image_ids}
        found = self.broker.pixels(keys.values())
        metrics.PIXELS_MISSING.inc(len(keys) - len(found))
        return {image_id: found[key] for image_id, key in keys.items() if key in found}
