"""All that a worker can do, with no queue and no thread. `clipshift eval` drives it directly."""

import contextlib
import uuid
from collections.abc import Sequence
from typing import assert_never

from clipshift.adapters.encoders import Backbone, load_backbone
from clipshift.service import jobs
from clipshift.service.broker import Broker
from clipshift.service.errors import ServiceError
from clipshift.service.limits import MB
from clipshift.service.settings import Settings
from clipshift.service.store import Records
from clipshift.service.worker import labels, lifecycle, snapshots, views
from clipshift.service.worker.catalog import Catalog
from clipshift.service.worker.classifier import Classifier
from clipshift.service.worker.device import Device
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.learner import Learner
from clipshift.service.worker.task import Models


def load_models(settings: Settings) -> list[Backbone]:
    names = dict.fromkeys(settings.model)
    return [load_backbone(name, settings.device, settings.cache_dir) for name in names]


class Engine:
    def __init__(
        self,
        settings: Settings,
        backbones: Sequence[Backbone],
        records: Records,
        broker: Broker,
        view_source: views.ViewSource | None = None,
    ) -> None:
        self.id = uuid.uuid4().hex
        self.settings, self.records, self.broker = settings, records, broker
        self.device = Device(settings.learner_share)
        self.catalog = Catalog(records, Models(backbones), settings.task_cache_mb * MB)
        self.encoder = Encoder()
        self.classify = Classifier(self.catalog, self.encoder, self._keep_pixels)
        view_source = view_source or views.from_broker(broker)
        self.learner = Learner(
            self.id, self.catalog, view_source, broker.workers, self.device.pause
        )

    def control(self, job: jobs.ControlJob) -> object:
        match job:
            case jobs.CreateTask():
                return lifecycle.create(self.catalog, job)
            case jobs.ChangeTask():
                lifecycle.change(self.catalog, job)
            case jobs.ResetTask():
                lifecycle.reset(self.catalog, job)
                self.broker.drop_pixels(jobs.pixel_key(job.task))
            case jobs.AddExamples():
                if self.catalog.published(job.task)[1].task.method.needs_pixels:
                    self._keep_pixels(job.task, job.images)
                labels.add_examples(self.catalog, self.encoder, job)
            case jobs.GiveFeedback():
                labels.give_feedback(self.catalog, job)
            case jobs.ForgetImage():
                self.broker.drop_pixels(jobs.pixel_key(job.task, job.image_id))
                return labels.forget(self.catalog, job)
            case jobs.TakeSnapshot():
                return snapshots.take(self.catalog, job)
            case jobs.ImportSnapshot():
                return snapshots.import_file(self.catalog, job)
            case jobs.RestoreSnapshot():
                snapshots.restore(self.catalog, job)
            case _:
                assert_never(job)
        return None

    def _keep_pixels(self, task_id: str, images: Sequence[jobs.Image]) -> None:
        pixels = {
            jobs.pixel_key(task_id, image.id): image.pixels for image in images if image.pixels
        }
        with contextlib.suppress(ServiceError):  # a full queue must still get its replies
            self.broker.keep_pixels(pixels, self.settings.pixel_cache_mb * MB)
        if self.records.store.head(task_id) is None:  # deleted meanwhile
            self.broker.drop_pixels(jobs.pixel_key(task_id))
