"""The service's own engine, driven one batch at a time with no server around it."""

import uuid
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from clipshift.adapters.encoders import Backbone
from clipshift.service import jobs
from clipshift.service.broker import LocalBroker
from clipshift.service.cli.local.library import Library
from clipshift.service.results import Answer, Status
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec
from clipshift.service.store import Part, Records, SqliteStore
from clipshift.service.worker import tensors
from clipshift.service.worker.answers import with_views
from clipshift.service.worker.engine import Engine
from clipshift.service.worker.task import Version

BLOCK = 256


def widened(views: bytes) -> bytes:
    """From fp16, as views are stored, to fp32, as a job carries embeddings."""
    return tensors.to_bytes(tensors.from_bytes([views], torch.float16, 1), torch.float32)


class Bench:
    """Models and an image library, on which any number of tasks can be replayed."""

    def __init__(self, settings: Settings, backbones: Sequence[Backbone]) -> None:
        self.library = Library(backbones[0], settings.cache_dir)
        records = Records(SqliteStore(None))
        self.engine = Engine(settings, backbones, records, LocalBroker(), self.library.views)

    def task(self, spec: TaskSpec) -> "Replay":
        task_id = uuid.uuid4().hex
        self.engine.control(jobs.CreateTask(spec.model_dump(), task=task_id))
        return Replay(self.engine, task_id)


class Replay:
    """One task. As a context manager, it deletes the task at the end."""

    def __init__(self, engine: Engine, task_id: str) -> None:
        self.engine, self.id = engine, task_id

    def __enter__(self) -> "Replay":
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.records.delete(self.id)
        self.engine.catalog.cache.retain(self.engine.records.heads())

    def classify(
        self, images: Sequence[jobs.Image], *, learn: bool, top_k: int = 1
    ) -> list[Answer]:
        job = jobs.Classify(self._with_views(images), top_k=top_k, learn=learn, task=self.id)
        ((_, outcome),) = self.engine.classify([job])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome.answers

    def logits(self, images: Sequence[jobs.Image]) -> Tensor:
        """[N, C] from the current version. A reply's scores are too rounded to recover them."""
        version = self.version
        embeddings = self.engine.encoder(version.task.backbone, [(self.id, i) for i in images])
        inputs = with_views(version, self._with_views(images), embeddings)
        return torch.cat([version.classify(block).logits for block in inputs.split(BLOCK)]).cpu()

    def _with_views(self, images: Sequence[jobs.Image]) -> list[jobs.Image]:
        """The library's images have no pixels, so they bring the views that answers need."""
        if not (views := self.version.task.method.answer_views):
            return list(images)
        size, image_ids = views.backbone.image.size, [image.id for image in images]
        found = dict(self.engine.learner.view_source(self.id, size, views, image_ids))
        return [
            jobs.Image(i.id, i.pixels, i.embedding + widened(found.get(i.id, b""))) for i in images
        ]

    def add_examples(self, images: Sequence[jobs.Image], labels: Sequence[jobs.Label]) -> None:
        self.engine.control(jobs.AddExamples(list(images), list(labels), task=self.id))

    def adapt(self) -> None:
        while self.engine.learner.update(self.id):
            pass

    def stream(
        self,
        images: Sequence[jobs.Image],
        batch_size: int = 32,
        advance: Callable[[int], None] = lambda _: None,
        *,
        learn: bool = True,
    ) -> list[Answer]:
        """Answer each batch, then learn from it."""
        answers = []
        for start in range(0, len(images), batch_size):
            batch = images[start : start + batch_size]
            answers += self.classify(batch, learn=learn)
            self.adapt()
            advance(len(batch))
        return answers

    def study(self, images: Sequence[jobs.Image]) -> None:
        """Take in all the images, and only then learn from them."""
        for start in range(0, len(images), BLOCK):
            self.classify(images[start : start + BLOCK], learn=True)
        self.adapt()

    @property
    def version(self) -> Version:
        return self.engine.catalog.published(self.id)[1]

    @property
    def status(self) -> Status:
        return self.engine.records.document(self.id, Part.STATUS)
