"""What the experiments in papers.py share: data sets, a library per model, and a stopwatch."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.progress import Progress

from benchmarks.data import data_folder
from clipshift.adapters.core.method import Method
from clipshift.adapters.encoders import load_backbone
from clipshift.service.cli.evaluation import dataset
from clipshift.service.cli.evaluation.comparison import Encoded, encode
from clipshift.service.cli.evaluation.library import Library
from clipshift.service.cli.evaluation.trial import Trial
from clipshift.service.cli.files import read_classes
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec, parse
from clipshift.service.worker.archive import open_archive
from clipshift.service.worker.models import Models

backbone = cache(lambda name: load_backbone(name, Settings().device, Settings().cache_dir))
library_for = cache(lambda name: Library(backbone(name), open_archive(Settings())))


@dataclass(frozen=True)
class Lab:
    models: Models  # the one that answers, then any teachers
    library: Library
    folder: Path  # holds task.json, train/ and test/

    @classmethod
    def of(cls, data_set: str, *names: str) -> Lab:
        models = Models([*map(backbone, names)], Settings().cache_dir)
        return cls(models, library_for(names[0]), data_folder() / data_set)

    def spec(self, **fields: Any) -> TaskSpec:
        return parse(TaskSpec, read_classes(self.folder / "task.json") | fields)

    def method(self, name: str, classes: Sequence[Any] = (), **options: Any) -> Method:
        spec = self.spec(method=name, options=options, **{"classes": classes} if classes else {})
        return self.models.new_method(spec, self.models.backbones[0])

    def task(self, method: str, classes: Sequence[Any] = (), **options: Any) -> Trial:
        return Trial(self.method(method, classes, **options), self.library)

    def samples(self, split: str) -> list[dataset.Sample]:
        """In a seeded random order, so that any first few are a fair subset."""
        found = dataset.with_class_ids(dataset.read_samples(self.folder / split), self.spec())
        return dataset.arrange(found, "shuffled", seed=0)

    def encode(self, samples: Sequence[dataset.Sample]) -> Encoded:
        wanted = self.method("zero_shot").features
        return encode(self.library, wanted, samples, Progress(disable=True), "")


def teach(task: Trial, examples: Encoded) -> None:
    task.add_examples(examples.image_ids, [sample.label for sample in examples.samples])


def relabel(task: Trial, method: Method) -> None:
    """Change the classes. The task keeps its prompt, and learns no more until it is told to."""
    task.version = task.version.carried_to(method, {})


def accuracy(task: Trial, test: Encoded) -> float:
    answers = task.replay(test.image_ids, learn=False)
    return 100 * fmean(a["label"] == s.label for a, s in zip(answers, test.samples, strict=True))


def cpu_seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def report(name: str, **figures: float) -> None:
    print(f"{name:52}", *(f"{key} {value:.1f} " for key, value in figures.items()), flush=True)
