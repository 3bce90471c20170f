"""What UPL, SwapPrompt, CoOp and CoCoOp share: a context, trained on images with labels.

They differ in where the labels come from (`choose`), what each step sees (`plan`,
`stored_views`) and what it minimises (`loss`).
"""

from abc import ABC, abstractmethod
from functools import lru_cache, partial
from typing import ClassVar, Literal

import torch
from torch import Tensor

from clipshift.adapters.core import method
from clipshift.adapters.core.method import Lesson, Method, State
from clipshift.adapters.pausing import Pause, never_pause
from clipshift.adapters.prompts.context import (
    SharedContext,
    Tensors,
    adam,
    descend,
    last,
    sgd,
    untrained,
)
from clipshift.adapters.prompts.recipe import Paper, Step
from clipshift.adapters.views import Views, or_plain
from clipshift.adapters.vocabulary import Vocabulary


class RecipeOptions(method.Options):
    # Online, each update continues from the last. The other two train afresh each time.
    recipe: Literal["online", "offline", "paper"] = "online"


class Prompted(Method, ABC):
    paper: ClassVar[Paper]
    exact = False  # whether the text tower must run in fp32

    def __init__(self, vocabulary: Vocabulary, options: RecipeOptions, context: SharedContext):
        super().__init__(vocabulary, options)
        self.context = context
        self.online = options.recipe == "online"
        self.as_published = self.needs_pixels = options.recipe == "paper"

    @abstractmethod
    def choose(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """The rows [n] to train on, and their labels [n]."""

    @abstractmethod
    def plan(self, lesson: Lesson, rows: Tensor, labels: Tensor) -> list[Step]:
        """The steps of our own recipes."""

    @abstractmethod
    def loss(self, tensors: Tensors, lesson: Lesson, step: Step, images: Tensor) -> Tensor:
        """`images` [views, n, d] are views of the step's rows."""

    def untrained(self) -> Tensors:
        return untrained(context=self.context.initial)

    def after_step(self, tensors: Tensors) -> Tensors:
        return tensors

    def classes(self, tensors: Tensors, pause: Pause = never_pause) -> Tensor:
        """[C, d]. An ensemble's mean is not normalised, so that its logits are the mean logits."""
        classes = self.context.embed(tensors["context"], pause, exact=self.exact)
        return classes if classes.ndim == 2 else classes.mean(0)

    def stored_views(self, lesson: Lesson, rows: Tensor) -> Tensor:
        """What our own recipes train on [n, views, d]."""
        return lesson.images[rows, None]

    def fresh_views(self, lesson: Lesson, step: Step) -> Tensor:
        name, paper = f"epoch-{step.epoch}", self.paper
        fresh = Views(name, self.vocabulary.backbone, paper.augment, paper.views, stored=False)
        return or_plain(lesson.look(fresh, step.rows), lesson.images[step.rows])

    def start(self) -> State:
        return State(super().start().tensors | self.untrained())

    def carry_over(self, state: State, old: Vocabulary) -> State:
        if not state.steps or state.tensors["context"].shape != self.context.initial.shape:
            return self.start()
        # With no progress to its name, everything is due again, under its new labels.
        return State(state.tensors | {"classes": self.classes(state.tensors)})

    def learn(self, state: State, lesson: Lesson) -> State | None:
        rows, labels = self.choose(lesson)
        if not len(rows):
            return None
        steps = (
            self.paper.steps(rows, labels) if self.as_published else self.plan(lesson, rows, labels)
        )
        if not steps:
            return None
        tensors = self.train(state.tensors if self.online else self.untrained(), lesson, steps)
        classes = self.classes(tensors, lesson.pause)
        taken = torch.tensor(state.steps + len(steps))
        return State(tensors | {"classes": classes, "steps": taken})

    def train(self, tensors: Tensors, lesson: Lesson, steps: list[Step]) -> Tensors:
        # Full-batch steps repeat one `rows`, whose views are then read only once.
        upcoming, stored = iter(steps), lru_cache(1)(partial(self.stored_views, lesson))

        def loss(tensors: Tensors) -> Tensor:
            step = next(upcoming)
            views = self.fresh_views(lesson, step) if self.as_published else stored(step.rows)
            return self.loss(tensors, lesson, step, views.transpose(0, 1))

        rates, optimiser = [step.rate for step in steps], sgd if self.as_published else adam
        return last(descend(tensors, loss, rates, optimiser, self.after_step))


def cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    """[..., n] for logits [..., n, C], against labels [n] or probabilities [..., n, C]."""
    surprises = -logits.log_softmax(-1)
    if targets.is_floating_point():
        return (targets * surprises).sum(-1)
    return surprises.gather(-1, targets.expand(logits.shape[:-1])[..., None])[..., 0]
