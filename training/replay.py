"""Streams of cached embeddings, answered by `auto`'s head under any weights."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from clipshift.adapters.core.features import Features
from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.methods.auto.head import Refined
from clipshift.adapters.methods.auto.network import Refiner
from clipshift.adapters.methods.auto.refinement import Refinement, refine
from clipshift.service.cli.evaluation import dataset
from clipshift.service.cli.evaluation.report import calibration_error
from training.data import Pool

BATCH = 32
GROWTH = 0.25  # to save time, a head is kept until the buffer has grown by this share


@dataclass(frozen=True)
class Run:
    """Each image's answer, given before it was learned from. Figures are in percent."""

    truth: Tensor  # [N], negative for an image of no class, which is not counted
    plain: Tensor  # [N, C] zero-shot's logits
    logits: Tensor  # [N, C]
    fit: Tensor  # [N]

    def accuracy(self, logits: Tensor, among: Tensor | None = None) -> float:
        among = self.truth >= 0 if among is None else among
        return 100 * float((logits.argmax(1) == self.truth)[among].float().mean())

    def gain(self, among: Tensor | None = None) -> float:
        return self.accuracy(self.logits, among) - self.accuracy(self.plain, among)

    def calibration_error(self, logits: Tensor) -> float:
        scores, answers = logits.softmax(1).max(1)
        return 100 * calibration_error(scores.tolist(), (answers == self.truth).tolist())


@dataclass(frozen=True)
class Subject:
    """A set under one model, with the weights that are to answer it."""

    pool: Pool
    refiner: Refiner
    companion: bool = True

    def features(self, rows: Tensor) -> Features:
        companion = {"companion": self.pool.companion[rows]} if self.companion else {}
        return {"model": self.pool.images[rows]} | companion

    def arranged(self, order: str, seed: int) -> Tensor:
        """Rows in the order in which `clipshift eval` would send them."""
        truth = enumerate(self.pool.truth.tolist())
        samples = [dataset.Sample(Path(), str(row), str(label)) for row, label in truth]
        return torch.tensor([int(sample.name) for sample in dataset.arrange(samples, order, seed)])

    def learn(self, buffer: Features, text: Tensor, labels: Tensor | None = None) -> Refined:
        return self.study(buffer, text, labels)[0]

    def study(
        self, buffer: Features, text: Tensor, labels: Tensor | None = None
    ) -> tuple[Refined, Refinement]:
        labels = torch.full((len(buffer["model"]),), UNLABELLED) if labels is None else labels
        done = refine(self.refiner, list(buffer.values()), labels, text, self.pool.anything)
        held = _cut(buffer, done.rows)
        return Refined(self.refiner, done.head, done.memory, held, list(buffer)), done

    def replay(
        self, stream: Features, truth: Tensor, text: Tensor, growth: float = GROWTH, start: int = 0
    ) -> Run:
        """Images before `start` are learned from, but left with zero-shot's answers."""
        plain = stream["model"] @ text.T
        logits, fit, seen = plain.clone(), torch.full((len(plain),), torch.nan), max(start, BATCH)
        while seen < len(plain):
            step = BATCH * max(1, int(growth * (seen - start)) // BATCH)
            scorer, rows = self.learn(_cut(stream, slice(seen)), text), slice(seen, seen + step)
            logits[rows], fit[rows], *_ = scorer(_cut(stream, rows))
            seen += step
        return Run(truth, plain, logits, fit)

    def run(self, rows: Tensor, growth: float = GROWTH, start: int = 0) -> Run:
        """The set's own task on some of its images."""
        pool = self.pool
        return self.replay(self.features(rows), pool.truth[rows], pool.wordings[0], growth, start)


def _cut(features: Features, rows: Tensor | slice) -> Features:
    return {name: values[rows] for name, values in features.items()}
