"""Conditional Context Optimization (Zhou, Yang, Loy and Liu, 2022).

A small network shifts the context for each image. The prompt then describes the image and not
the classes that it was trained on, so it holds up on classes added later.
"""

from typing import ClassVar

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from clipshift.adapters.core import method
from clipshift.adapters.core.features import MODEL, Features
from clipshift.adapters.core.method import Lesson, State
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.encoders import Prompts
from clipshift.adapters.errors import InvalidTask
from clipshift.adapters.methods.coop import FewShot, FewShotOptions
from clipshift.adapters.methods.prompted import cross_entropies
from clipshift.adapters.prompts.context import Tensors, untrained
from clipshift.adapters.prompts.layout import FreeContext
from clipshift.adapters.prompts.recipe import Paper, Step, noise
from clipshift.adapters.views import random_crop
from clipshift.adapters.vocabulary import Vocabulary

MAX_CLASSES = 128  # every answer runs the text tower on all of them
BOTTLENECK = 16  # the meta-net's hidden layer is this many times narrower than an embedding


class CoCoOpOptions(FewShotOptions):
    learning_rate: float = Field(2e-3, gt=0, le=1)
    context_length: int | None = Field(None, ge=1, le=64)


def conditioned(tensors: Tensors, images: Tensor) -> Tensor:
    """One context [B, L, W] for each image [B, d]."""
    hidden = F.linear(images, tensors["meta.in"], tensors["meta.bias"]).relu()
    return tensors["context"] + F.linear(hidden, tensors["meta.out"])[:, None]


class CoCoOp(FewShot):
    Options: ClassVar[type[method.Options]] = CoCoOpOptions
    paper = Paper(epochs=10, batch_size=1, augment=random_crop)
    batch_size = 4

    def __init__(self, vocabulary: Vocabulary, options: CoCoOpOptions) -> None:
        if len(vocabulary.ids) > MAX_CLASSES:
            raise InvalidTask(
                f"cocoop reads every class anew for each image, so it takes at most {MAX_CLASSES} "
                f"classes, not {len(vocabulary.ids):,}. Use coop."
            )
        super().__init__(vocabulary, options, FreeContext(vocabulary, options.context_length))

    def untrained(self) -> Tensors:
        context, width = self.context.initial, self.vocabulary.backbone.width
        hidden = width // BOTTLENECK
        meta_net = {
            "meta.in": noise(context, hidden, width, deviation=width**-0.5),
            "meta.bias": context.new_zeros(hidden),
            "meta.out": context.new_zeros(context.shape[1], hidden),  # so it starts as no shift
        }
        return untrained(context=context, **meta_net)

    def loss(self, tensors: Tensors, lesson: Lesson, step: Step, images: Tensor) -> Tensor:
        (images,), (prompts, labels) = images, self.contest(lesson, step)
        classes = prompts(conditioned(tensors, images), lesson.pause)
        return cross_entropies(_logits(self.vocabulary, images, classes), labels).mean()

    def scorer(self, state: State, memory: Features) -> Scorer:
        if not state.steps:
            return super().scorer(state, memory)
        return Conditioned(self.vocabulary, self.context.embed, state.tensors)


class Conditioned(Scorer):
    costly = True

    def __init__(self, vocabulary: Vocabulary, prompts: Prompts, tensors: Tensors) -> None:
        super().__init__()
        self.vocabulary, self.prompts, self.tensors = vocabulary, prompts, tensors

    def forward(self, features: Features) -> Scores:
        images = features[MODEL]
        # In fp32: rounding to bfloat16 would let an answer depend on its batch's size.
        classes = self.prompts(conditioned(self.tensors, images), exact=True)
        return Scores(_logits(self.vocabulary, images, classes))


def _logits(vocabulary: Vocabulary, images: Tensor, classes: Tensor) -> Tensor:
    """[B, C] for images [B, d] that each have their own class embeddings [B, C, d]."""
    return vocabulary.logits(images[:, None], classes)[:, 0]
