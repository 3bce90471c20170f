"""What the experiments in papers.py share: data sets, a bench per model, and a stopwatch."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.progress import Progress

from benchmarks.data import data_folder
from clipshift.adapters.encoders import load_backbone
from clipshift.adapters.teachers import teacher_views
from clipshift.service import jobs
from clipshift.service.cli.evaluation import dataset
from clipshift.service.cli.evaluation.comparison import Encoded, encode
from clipshift.service.cli.files import read_classes
from clipshift.service.cli.local.replay import Bench, Replay, widened
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec, parse

backbone = cache(lambda name: load_backbone(name, Settings().device, Settings().cache_dir))


@cache
def bench_for(*models: str) -> Bench:
    return Bench(Settings(), [backbone(name) for name in models])


@dataclass(frozen=True)
class Lab:
    bench: Bench
    folder: Path  # holds task.json, train/ and test/

    @classmethod
    def of(cls, data_set: str, *models: str) -> "Lab":
        return cls(bench_for(*models), data_folder() / data_set)

    def spec(self, **fields: Any) -> TaskSpec:
        return parse(TaskSpec, read_classes(self.folder / "task.json") | fields)

    def task(self, method: str, classes: Sequence[Any] = (), **options: Any) -> Replay:
        given = {"classes": classes} if classes else {}
        return self.bench.task(self.spec(method=method, options=options, **given))

    def samples(self, split: str) -> list[dataset.Sample]:
        """In a seeded random order, so that any first few are a fair subset."""
        found = dataset.with_class_ids(dataset.read_samples(self.folder / split), self.spec())
        return dataset.arrange(found, "shuffled", seed=0)

    def encode(self, samples: Sequence[dataset.Sample]) -> Encoded:
        return encode(self.bench, samples, Progress(disable=True), "")

    def as_teacher_sees(self, test: Encoded, model: str) -> Encoded:
        """The embeddings that the teacher labels from, so that it encodes each image only once."""
        views, image_ids = teacher_views(backbone(model)), [image.id for image in test.images]
        found = dict(self.bench.library.views("", views.backbone.image.size, views, image_ids))
        images = [jobs.Image(i, embedding=widened(found[i])) for i in image_ids]
        return Encoded(test.samples, images)


def relabel(task: Replay, classes: Sequence[Any]) -> None:
    """Change the classes. The task keeps its prompt, and learns no more until it is told to."""
    task.engine.control(jobs.ChangeTask(list(classes), task=task.id))


def accuracy(task: Replay, test: Encoded) -> float:
    answers = task.stream(test.images, learn=False)
    return 100 * fmean(a["label"] == s.label for a, s in zip(answers, test.samples, strict=True))


def cpu_seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def report(name: str, **figures: float) -> None:
    print(f"{name:52}", *(f"{key} {value:.1f} " for key, value in figures.items()), flush=True)
