"""The SwapPrompt prompt, learned from the refined labels. Plain CLIP can use it."""

import math

import torch
from torch import Tensor

from clipshift.adapters.core.method import Lesson
from clipshift.adapters.methods.auto.head import Memory
from clipshift.adapters.methods.swapprompt import swapped_prediction_losses
from clipshift.adapters.pausing import Pause
from clipshift.adapters.prompts.context import (
    MAX_CLASS_STEPS,
    PromptOptions,
    SharedContext,
    Tensors,
    descend,
    last,
    most_steps,
    span,
    steps_due,
    untrained,
)
from clipshift.adapters.selection import rank_within_class
from clipshift.adapters.vocabulary import Vocabulary

TARGET_DECAY = 0.9
TRAINED = ("context", "context.moments", "target", "steps")
MOST_CELLS = 2**22  # images times classes in a step


class Prompt:
    def __init__(self, vocabulary: Vocabulary, options: PromptOptions) -> None:
        self.vocabulary, self.options = vocabulary, options
        self.context = SharedContext(vocabulary)

    def start(self) -> Tensors:
        """`prompt` holds the class embeddings under the learned context."""
        initial = self.context.initial
        return untrained(context=initial) | {"target": initial, "prompt": self.vocabulary.zero_shot}

    def of(self, tensors: Tensors) -> Tensors:
        return {name: tensors[name] for name in (*TRAINED, "prompt")}

    def carry_over(self, tensors: Tensors) -> Tensors:
        """From other classes."""
        if not tensors["steps"] or tensors["context"].shape != self.context.initial.shape:
            return self.start()
        return self.of(tensors) | {"prompt": self.context.embed(tensors["context"])}

    def owing(self, tensors: Tensors, lesson: Lesson) -> Tensors:
        """Its own tensors, with the lesson's steps added to those that it has yet to take."""
        classes, pace = len(self.vocabulary.ids), self.options.pace
        owed = int(tensors.get("owed", 0)) + self._steps_due(*span(lesson))
        return self.of(tensors) | {"owed": torch.tensor(min(owed, most_steps(classes, pace)))}

    def practise(self, tensors: Tensors, images: Tensor, memory: Memory, pause: Pause) -> Tensors:
        """The steps that are owed, on each class's surest of the remembered `images` [M, d].

        An image's second view is the nearest other one with its label, which needs no pixels.
        """
        sureness, choice = memory.votes.max(1, keepdim=True)
        labels = memory.choices.gather(1, choice)[:, 0].where(memory.labels < 0, memory.labels)
        sureness = sureness[:, 0] + (memory.labels >= 0)
        surest = (rank_within_class(labels, sureness) < self.options.top_k) | (memory.labels >= 0)
        rows = (surest & (memory.votes.sum(1) > 0.5)).nonzero()[:, 0]
        steps, tensors = int(tensors["owed"]), tensors | {"owed": torch.tensor(0)}
        if not len(rows):
            return tensors
        most = MOST_CELLS // len(self.vocabulary.ids)
        rows = rows[sureness[rows].argsort(descending=True)[:most]]
        cosines = (images[rows] @ images.T).masked_fill(labels[rows, None] != labels, -2)
        partners = cosines.scatter(1, rows[:, None], -1).argmax(1)
        views = images[torch.stack([rows, partners])]  # [2, n, d]

        def loss(tensors: Tensors) -> Tensor:
            both = [self.context.embed(tensors[n], pause) for n in ("context", "target")]
            online, target = (self.vocabulary.logits(views, classes) for classes in both)
            return swapped_prediction_losses(online, target, labels[rows], 1.0).mean()

        def follow(tensors: Tensors) -> Tensors:
            return tensors | {"target": tensors["context"].lerp(tensors["target"], TARGET_DECAY)}

        rates = [self.options.learning_rate] * steps
        tensors = last(descend(tensors, loss, rates, after_step=follow))
        return tensors | {"prompt": self.context.embed(tensors["context"], pause)}

    def _steps_due(self, since: int, until: int) -> int:
        classes, pace = len(self.vocabulary.ids), self.options.pace
        if classes <= pace * MAX_CLASS_STEPS:
            return steps_due(since, until, classes, pace)
        # Even one step takes seconds.
        interval = math.ceil(classes / pace)
        return int(until // interval > since // interval)
