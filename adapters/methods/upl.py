"""Unsupervised Prompt Learning (Huang, Chu and Wei, 2022).

Zero-shot CLIP, or the task's teachers, label the buffer, and a context that all classes share
learns from each class's surest images. An ensemble of contexts trains as one batch.
"""

import math
import random
from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from clipshift.adapters.core import method
from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.core.method import Lesson
from clipshift.adapters.methods.prompted import Prompted, RecipeOptions, cross_entropies
from clipshift.adapters.pausing import Pause, never_pause
from clipshift.adapters.prompts.context import (
    PromptOptions,
    SharedContext,
    Tensors,
    span,
    steps_due,
)
from clipshift.adapters.prompts.layout import FreeContext
from clipshift.adapters.prompts.recipe import Paper, Step, annealed_rates, noise
from clipshift.adapters.selection import lookalikes, top_k_per_class
from clipshift.adapters.teachers import TeacherOptions, Teachers
from clipshift.adapters.views import random_crop
from clipshift.adapters.vocabulary import Vocabulary

SAMPLE_SHARE = 0.75  # of the selection that each member of an ensemble trains on
START_SPREAD = 0.5  # how far its members start from the template, as a share of a random start
# Of an average class. From few images `top_k` would take nearly all, with zero-shot's mistakes and
# its preference for some classes.
OFFLINE_SHARE = 0.6
# With few images, whose labels are less often right, and with plenty.
OFFLINE_STEPS, OFFLINE_RATES = (40, 120), (2e-3, 8e-3)
# At CLIP's own temperature the loss soon rests on the few hardest pseudo-labels, which are mostly
# wrong. The papers' harsh crops keep every image in play; softer logits do so at no cost.
OFFLINE_SOFTENING = 0.2
MAX_LOOKALIKES = 12


class UPLOptions(RecipeOptions, TeacherOptions, PromptOptions):
    prompts: int = Field(1, ge=1, le=16)  # the size of the ensemble


def samples(image_ids: Sequence[str], members: int) -> Tensor:
    """Which images each member sees [members, n]. Seeded by the image, so it holds over updates."""
    lots = [random.Random(image_id) for image_id in image_ids]
    return torch.tensor([[lot.random() < SAMPLE_SHARE for lot in lots] for _ in range(members)])


def _lookalikes_each(lesson: Lesson, rows: Tensor) -> int:
    """No more than a row's share of the unselected images: further ones are of other classes."""
    spare = (lesson.labels == UNLABELLED).index_fill(0, rows, False)
    return min(MAX_LOOKALIKES, int(spare.sum()) // len(rows))


class UPL(Prompted):
    Options: ClassVar[type[method.Options]] = UPLOptions
    learns_from_stream = True
    paper = Paper(epochs=50, batch_size=32, augment=random_crop)
    context_length = 16  # but for the online recipe

    def __init__(self, vocabulary: Vocabulary, options: UPLOptions) -> None:
        # Online, the first versions already answer, so they cannot start from noise.
        online, as_published = options.recipe == "online", options.recipe == "paper"
        context = (
            SharedContext(vocabulary)
            if online
            else FreeContext(vocabulary, self.context_length, random_start=as_published)
        )
        if options.prompts > 1:
            first = context.initial
            starts = noise(first, options.prompts, *first.shape)
            context.initial = starts if as_published else first + START_SPREAD * starts
        super().__init__(vocabulary, options, context)
        self.options, self.teachers = options, Teachers(vocabulary, options)
        self.needs_pixels |= bool(self.teachers)
        # Over a stream, bf16 blows the last bit of an embedding up into a point of accuracy.
        self.exact = online
        self.softening = OFFLINE_SOFTENING if options.recipe == "offline" else 1

    def choose(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        logits = self.vocabulary.logits(lesson.images)
        candidates = torch.ones_like(lesson.labels, dtype=torch.bool)
        taught, probabilities = self.teachers.consult(lesson)
        if len(taught):
            logits[taught] = probabilities.log()
            candidates = (lesson.labels != UNLABELLED).index_fill(0, taught, True)
        given, count = lesson.labels[candidates], self.options.top_k
        if self.options.recipe == "offline":
            count = min(count, math.ceil(OFFLINE_SHARE * len(given) / len(self.vocabulary.ids)))
        rows, labels = top_k_per_class(logits[candidates], given, count)
        return candidates.nonzero()[rows, 0], labels

    def plan(self, lesson: Lesson, rows: Tensor, labels: Tensor) -> list[Step]:
        """Full-batch steps: on stored embeddings, one costs the same for few images or many."""
        if not self.online:
            given = (lesson.labels[rows] != UNLABELLED).float().mean().item()
            trust = max(given, _lookalikes_each(lesson, rows) / MAX_LOOKALIKES)
            steps, peak = (
                few + trust * (many - few) for few, many in (OFFLINE_STEPS, OFFLINE_RATES)
            )
            rates = annealed_rates(peak, math.ceil(self.options.pace * steps))
            return [Step(rate, rows, labels) for rate in rates]
        count = steps_due(*span(lesson), len(self.vocabulary.ids), self.options.pace)
        return [Step(self.options.learning_rate, rows, labels)] * count

    def stored_views(self, lesson: Lesson, rows: Tensor) -> Tensor:
        """Offline, an image's neighbours stand in for the paper's crops, and need no encoding."""
        count = _lookalikes_each(lesson, rows)
        if self.online or not count:
            return super().stored_views(lesson, rows)
        others = lookalikes(lesson.images, lesson.labels, rows, count, lesson.pause)
        return lesson.images[torch.cat([rows[:, None], others], 1)]

    def loss(self, tensors: Tensors, lesson: Lesson, step: Step, images: Tensor) -> Tensor:
        logits = self.logits(tensors["context"], lesson, images)
        return self.total(cross_entropies(logits, step.labels), lesson, step)

    def logits(self, context: Tensor, lesson: Lesson, images: Tensor) -> Tensor:
        """[views, members, n, C]"""
        classes = self.softening * self.context.embed(context, lesson.pause, exact=self.exact)
        # As one product: broadcasting would copy the images for every member.
        logits = self.vocabulary.logits(images.transpose(0, 1), classes.flatten(0, -2))
        return logits.unflatten(-1, (self.options.prompts, -1)).permute(1, 2, 0, 3)

    def classes(self, tensors: Tensors, pause: Pause = never_pause) -> Tensor:
        return self.softening * super().classes(tensors, pause)

    def total(self, losses: Tensor, lesson: Lesson, step: Step) -> Tensor:
        """Of `losses` [views, members, n], the sum over views and members of a sample's mean."""
        if self.options.prompts == 1 or self.as_published:
            return losses.mean(-1).sum()
        image_ids = [lesson.image_ids[row] for row in step.rows.tolist()]
        weights = F.normalize(samples(image_ids, self.options.prompts).to(losses), p=1)
        return (weights * losses).sum()
