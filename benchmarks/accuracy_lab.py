"""What the experiments in accuracy.py share: streams, and their replay through the service."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np
import torch
from PIL import Image

from benchmarks.data import data_folder
from clipshift.adapters.encoders import load_backbone
from clipshift.service import jobs
from clipshift.service.cli.evaluation import dataset
from clipshift.service.cli.evaluation.report import calibration_error
from clipshift.service.cli.files import read_classes
from clipshift.service.cli.local.replay import Bench
from clipshift.service.results import Answer
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec, parse
from clipshift.service.worker import tensors

Item = tuple[jobs.Image, str | None]  # with its true label; None for one that fits no class


@cache
def bench_for(model: str) -> Bench:
    settings = Settings()
    return Bench(settings, [load_backbone(model, settings.device, settings.cache_dir)])


@dataclass(frozen=True)
class Run:
    """Figures are in percent, over the images that have a class."""

    answers: list[Answer]
    truths: list[str | None]
    by_prompt: list[str]  # what the learned prompt alone would have answered
    top_cosines: list[float]  # zero-shot's

    def _hits(self, labels: Sequence[str | None]) -> list[bool]:
        return [label == truth for label, truth in zip(labels, self.truths, strict=True) if truth]

    @property
    def accuracy(self) -> float:
        return 100 * fmean(self._hits([a["label"] for a in self.answers]))

    @property
    def zero_shot(self) -> float:
        return 100 * fmean(self._hits([a["zero_shot"]["label"] for a in self.answers]))

    @property
    def gain(self) -> float:
        return self.accuracy - self.zero_shot

    @property
    def prompt_gain(self) -> float:
        return 100 * fmean(self._hits(self.by_prompt)) - self.zero_shot

    def calibration_error(self, *, zero_shot: bool = False) -> float:
        answers = [a["zero_shot"] if zero_shot else a for a in self.answers]
        hits = self._hits([a["label"] for a in answers])
        return 100 * calibration_error([a["score"] for a in answers], hits)

    def split(self, scores: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """The scores of the images that have a class, and of the others."""
        belongs = np.array([truth is not None for truth in self.truths])
        return np.array(scores)[belongs], np.array(scores)[~belongs]

    def auroc(self, scores: Sequence[float]) -> float:
        own, foreign = self.split(scores)
        return 50 * float(1 + np.sign(own[:, None] - foreign).mean())


@dataclass(frozen=True)
class DataSet:
    name: str
    model: str = "ViT-B-32"

    @property
    def folder(self) -> Path:
        return data_folder() / self.name

    def spec(self, **options: object) -> TaskSpec:
        fields = {"method": "auto", "options": options}
        return parse(TaskSpec, read_classes(self.folder / "task.json") | fields)

    def samples(self, split: str = "test") -> list[dataset.Sample]:
        return dataset.with_class_ids(dataset.read_samples(self.folder / split), self.spec())

    def listed(self, order: str = "shuffled") -> list[dataset.Sample]:
        return dataset.arrange(self.samples(), str(self.folder / "streams" / f"{order}.txt"), 0)

    def encode(self, samples: Sequence[dataset.Sample]) -> list[Item]:
        images = bench_for(self.model).library.load([sample.path for sample in samples])
        return list(zip(images, (sample.label for sample in samples), strict=True))

    def replay(
        self,
        stream: Sequence[Item],
        examples: Sequence[Item] = (),
        batch_size: int = 32,
        *,
        learn: bool = True,
        **options: object,
    ) -> Run:
        """Answer each batch, then learn from it."""
        answers, by_prompt, top_cosines = [], [], []
        with bench_for(self.model).task(self.spec(**options)) as task:
            if examples:
                task.add_examples([i for i, _ in examples], [jobs.Label(y) for _, y in examples])
                task.adapt()
            vocabulary = task.version.task.vocabulary
            for start in range(0, len(stream), batch_size):
                batch = [image for image, _ in stream[start : start + batch_size]]
                stored = (image.embedding for image in batch)
                images = tensors.from_bytes(stored, torch.float32, vocabulary.backbone.width)
                guesses = (images @ task.version.state.tensors["prompt"].cpu().T).argmax(1)
                by_prompt += [vocabulary.ids[guess] for guess in guesses.tolist()]
                top_cosines += (images @ vocabulary.zero_shot.cpu().T).amax(1).tolist()
                answers += task.stream(batch, batch_size, learn=learn)
                if withheld := task.status["withheld"]:
                    print(f"{self.name}: a version was withheld: {withheld['message']}")
        return Run(answers, [truth for _, truth in stream], by_prompt, top_cosines)


@contextmanager
def head_only() -> Iterator[None]:
    """No prompt steps, which are most of the cost."""
    with mock.patch("clipshift.adapters.methods.auto.method.steps_due", return_value=0):
        yield


def mixed(stream: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    """`stream` in its own order, with `others` strewn through it as images of no class."""
    sources = [iter(stream)] * len(stream) + [((image, None) for image, _ in others)] * len(others)
    random.Random(0).shuffle(sources)
    return [next(source) for source in sources]


def edited(
    samples: Sequence[dataset.Sample], edit: Callable[[Image.Image], Image.Image], folder: Path
) -> list[dataset.Sample]:
    """Copies of the images, changed by `edit` and saved in `folder`."""
    copies = []
    for number, sample in enumerate(samples):
        path = folder / f"{number}.jpg"
        edit(Image.open(sample.path).convert("RGB")).save(path, quality=90)
        copies.append(dataset.Sample(path, path.name, sample.label))
    return copies


def still_camera() -> Callable[[Image.Image], Image.Image]:
    """An edit that adds what changes between frames of a still scene: shake, flicker and noise."""
    chance = np.random.default_rng(0)

    def frame(scene: Image.Image) -> Image.Image:
        top, left = chance.integers(0, 8, 2)
        pixels = np.asarray(scene.resize((232, 232)))[top : top + 224, left : left + 224]
        pixels = pixels * chance.uniform(0.93, 1.07) + chance.normal(0, 3, pixels.shape)
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    return frame


def report(name: str, figures: Sequence[float], style: str = "+6.1f") -> None:
    summary = f"mean {fmean(figures):{style}}  lowest {min(figures):{style}}"
    print(f"{name:36}", *(f"{figure:{style}}" for figure in figures), "|", summary, flush=True)
