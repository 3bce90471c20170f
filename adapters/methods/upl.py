"""Unsupervised Prompt Learning (Huang, Chu and Wei, 2022), online.

Zero-shot CLIP labels the buffer, and one shared context learns from each class's surest images.
"""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from adapters import method
from adapters.method import Lesson, State
from adapters.methods.zero_shot import ZeroShot
from adapters.prompt import PromptOptions, SharedContext, descend, steps_due, untrained
from adapters.selection import top_k_per_class
from adapters.vocabulary import Vocabulary


class UPL(ZeroShot):
    Options: ClassVar[type[method.Options]] = PromptOptions
    learns_from_stream = True

    def __init__(self, vocabulary: Vocabulary, options: PromptOptions) -> None:
        self.vocabulary, self.options = vocabulary, options
        self.context = SharedContext(vocabulary)

    def start(self) -> State:
        return State(super().start().tensors | untrained(context=self.context.initial))

    def carry_over(self, state: State, old_ids: Sequence[str]) -> State:
        context = state.tensors["context"]
        if not state.tensors["steps"] or context.shape != self.context.initial.shape:
            return self.start()
        # With the clock at zero the whole buffer is due again, under its new labels.
        fresh = {"classes": self.context.embed(context), "clock": torch.tensor(0)}
        return State(state.tensors | fresh)

    def learn(self, state: State, lesson: Lesson) -> State | None:
        steps = steps_due(int(state.tensors["clock"]), lesson.clock, self.options.pace)
        logits = self.vocabulary.logits(lesson.images)
        rows, labels = top_k_per_class(logits, lesson.labels, self.options.top_k)
        if steps <= 0 or not len(rows):
            return None
        tensors = self.train(state.tensors, lesson, rows, labels, steps)
        classes = self.context.embed(tensors["context"], lesson.pause)
        return State(tensors | {"classes": classes, "clock": torch.tensor(lesson.clock)})

    def train(
        self, tensors: dict[str, Tensor], lesson: Lesson, rows: Tensor, labels: Tensor, steps: int
    ) -> dict[str, Tensor]:
        """Full-batch steps on the chosen rows: a step costs the same for few images or many."""

        def loss(tensors: dict[str, Tensor]) -> Tensor:
            classes = self.context.embed(tensors["context"], lesson.pause)
            return F.cross_entropy(self.vocabulary.logits(lesson.images[rows], classes), labels)

        *_, tensors = descend(tensors, loss, [self.options.learning_rate] * steps)
        return tensors
