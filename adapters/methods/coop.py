"""Context Optimization (Zhou, Yang, Loy and Liu, 2022): a context learned from examples."""

import math
from functools import lru_cache
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from clipshift.adapters.core import method
from clipshift.adapters.core.method import Lesson, State
from clipshift.adapters.encoders import Prompts
from clipshift.adapters.methods.prompted import Prompted, RecipeOptions, cross_entropies
from clipshift.adapters.prompts.context import Tensors, span
from clipshift.adapters.prompts.layout import FreeContext, Position, nearest_words
from clipshift.adapters.prompts.recipe import Paper, Step, annealed
from clipshift.adapters.selection import examples
from clipshift.adapters.views import random_crop
from clipshift.adapters.vocabulary import Vocabulary

MIN_SHARE = 0.1  # of `steps`, that even one new label sets off


class FewShotOptions(RecipeOptions):
    steps: int = Field(200, ge=1, le=10_000)  # when all the examples are new
    learning_rate: float = Field(1e-2, gt=0, le=1)
    context_length: int | None = Field(16, ge=1, le=64)  # null: the template's opening words


class CoOpOptions(FewShotOptions):
    position: Position = "end"
    class_specific: bool = False


class FewShot(Prompted):
    """Learns from the user's labels alone."""

    needs_examples = True
    batch_size: ClassVar[int] = 4096
    context: FreeContext

    def __init__(self, vocabulary: Vocabulary, options: FewShotOptions, context: FreeContext):
        super().__init__(vocabulary, options, context)
        self.options = options
        self._prompts_of = lru_cache(1)(
            lambda classes: vocabulary.backbone.text.prompts([context.rows[c] for c in classes])
        )

    def choose(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        return examples(lesson.labels)

    def plan(self, lesson: Lesson, rows: Tensor, labels: Tensor) -> list[Step]:
        since, until = span(lesson)
        new = min(1, max(MIN_SHARE, (until - since) / len(rows))) if self.online else 1
        count = math.ceil(new * self.options.steps)
        return annealed(self.options.learning_rate, count, rows, labels, self.batch_size)

    def contest(self, lesson: Lesson, step: Step) -> tuple[Prompts, Tensor]:
        """The prompts that compete in training, and the step's labels as indices of them.

        A class with no examples stays out, or the context would learn never to predict it.
        """
        taught = examples(lesson.labels)[1].unique()
        if len(taught) < 2:
            return self.context.embed, step.labels
        return self._prompts_of(tuple(taught.tolist())), torch.searchsorted(taught, step.labels)

    def report(self, state: State) -> dict[str, Any]:
        if not state.steps:
            return {}
        contexts = state.tensors["context"].unflatten(0, (-1, self.context.length))
        return {"prompt": nearest_words(self.vocabulary.backbone, contexts.mean(0))}


class CoOp(FewShot):
    Options: ClassVar[type[method.Options]] = CoOpOptions
    options: CoOpOptions
    paper = Paper(epochs=200, batch_size=32, augment=random_crop)

    def __init__(self, vocabulary: Vocabulary, options: CoOpOptions) -> None:
        layout = options.context_length, options.position, options.class_specific
        context = FreeContext(vocabulary, *layout, random_start=options.recipe == "paper")
        super().__init__(vocabulary, options, context)

    def loss(self, tensors: Tensors, lesson: Lesson, step: Step, images: Tensor) -> Tensor:
        prompts, labels = self.contest(lesson, step)
        logits = self.vocabulary.logits(images, prompts(tensors["context"], lesson.pause))
        return cross_entropies(logits, labels).mean()

    def carry_over(self, state: State, old: Vocabulary) -> State:
        contexts, length = state.tensors["context"], self.context.length
        if not self.options.class_specific:
            return super().carry_over(state, old)
        if len(contexts) != len(old.ids) * length:
            return self.start()
        # Each class keeps its own context, and a new one starts at the mean of the others'.
        own = dict(zip(old.ids, contexts.split(length), strict=True))
        typical = contexts.unflatten(0, (-1, length)).mean(0)
        context = torch.cat([own.get(class_id, typical) for class_id in self.vocabulary.ids])
        kept = {"context": context, "steps": state.tensors["steps"]}
        return super().carry_over(State(self.untrained() | kept), old)
