"""A worker's engine with no threads, which learns only when it is told to."""

import uuid

import torch
import torch.nn.functional as F

from clipshift.adapters.core.labels import Label
from clipshift.service import jobs
from clipshift.service.broker import LocalBroker
from clipshift.service.settings import Settings
from clipshift.service.store import Document, Records, SqliteStore
from clipshift.service.worker.engine import Engine
from clipshift.service.worker.models import Models
from tests.support.photos import CLASSES


def new_engine(backbone, store=None):
    settings, records = Settings(), Records(store or SqliteStore(None))
    return Engine(settings, Models([backbone], settings.cache_dir), records, LocalBroker())


class Driven:
    """One task of such an engine."""

    def __init__(self, engine, task_id):
        self.engine, self.id = engine, task_id

    @classmethod
    def create(cls, engine, classes=CLASSES, **fields):
        task = cls(engine, uuid.uuid4().hex)
        task.do(jobs.CreateTask, {"classes": classes} | fields)
        return task

    def do(self, job, *arguments, **fields):
        return self.engine.control(job(*arguments, **fields, task=self.id))

    def images(self, count, seed=0, classes=None, spread=0.1):
        """Encoded already: points scattered about the classes' texts, which they take in turn."""
        chance, method = torch.Generator().manual_seed(seed), self.version.method
        texts = method.vocabulary.zero_shot[classes or slice(None)]
        columns = {}
        for feature in method.features:
            centres = texts[torch.arange(count) % len(texts)]
            centres = F.pad(centres, (0, feature.width - centres.shape[1]))
            noise = spread * torch.randn(centres.shape, generator=chance)
            columns[feature.name] = F.normalize(centres + noise).numpy()
        return [
            jobs.Image(f"{seed:016x}{n:016x}", b"", {k: v[n].tobytes() for k, v in columns.items()})
            for n in range(count)
        ]

    def classify(self, images, **fields):
        ((_, outcome),) = self.engine.classify([jobs.Classify(images, **fields, task=self.id)])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome.answers

    def labels_for(self, images):
        return [answer["label"] for answer in self.classify(images, learn=False)]

    def label(self, images, labels, holdout=False):
        self.do(jobs.AddExamples, images, [Label(label, holdout) for label in labels])

    def adapt(self):
        while self.engine.learner.update(self.id):
            pass
        return self.status

    def teach(self, images):
        self.classify(images)
        return self.adapt()

    @property
    def record(self):
        return self.engine.records.get(self.id)

    @property
    def version(self):
        return self.engine.catalog.published(self.id).version

    @property
    def status(self):
        return self.engine.records.document(self.id, Document.STATUS)
