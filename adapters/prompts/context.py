"""The learned context that all classes share, and the loop that trains it."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import takewhile

import torch
from pydantic import Field
from torch import Tensor

from clipshift.adapters.core.method import Lesson, Options
from clipshift.adapters.encoders import Prompts, slot
from clipshift.adapters.vocabulary import Vocabulary, fill

DEFAULT_CONTEXT = "a photo of a "
# However many batches an update merges, it takes no more steps than this, and embeds no more
# classes than this over its steps, so that versions keep coming under load.
MAX_STEPS, MAX_CLASS_STEPS = 40, 1000
LABELS_WORTH = 32  # images' worth of learning that any change of labels sets off
IMAGES_PER_STEP = 32  # the slowest pace, which lets a settled prompt follow drift

Tensors = dict[str, Tensor]
# (parameter, gradient, moments [2, ...], step number) -> (direction, new moments)
Optimiser = Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]


class PromptOptions(Options):
    top_k: int = Field(16, ge=1, le=256)  # images per class to train on
    learning_rate: float = Field(2e-3, gt=0, le=1)
    pace: float = Field(1.0, gt=0, le=16)  # scales the number of steps per image


class SharedContext:
    """The first template, with its words before `{}` turned into learned vectors."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._text, template = vocabulary.backbone.text, vocabulary.templates[0]
        rows, words = self._tokenize(vocabulary, template)
        if not words:
            rows, words = self._tokenize(vocabulary, DEFAULT_CONTEXT + template.lstrip())
        first, slots = len(self._text.start_tokens), [slot(i) for i in range(len(words))]
        self.rows = [[*row[:first], *slots, *row[first + len(words) :]] for row in rows]
        self.initial: Tensor = self._text.token_embeddings[words]  # [L, W]

    def _tokenize(self, vocabulary: Vocabulary, template: str) -> tuple[list[list[int]], list[int]]:
        rows = [self._text.row(fill(template, name)) for name in vocabulary.names]
        opening = self._text.words(template.partition("{}")[0].strip())
        # A word that touches the `{}` can merge with the name, and is then no part of the context.
        bodies = [row[len(self._text.start_tokens) :] for row in rows]
        places = zip(opening, *bodies, strict=False)
        return rows, [same[0] for same in takewhile(lambda place: len(set(place)) == 1, places)]

    @cached_property
    def embed(self) -> Prompts:
        """Call it with a context [..., L, W] for unit class embeddings [..., C, d]."""
        return self._text.prompts(self.rows)


def most_steps(classes: int, pace: float) -> int:
    return min(MAX_STEPS, math.ceil(pace * MAX_CLASS_STEPS / classes))


def steps_due(since: int, until: int, classes: int, pace: float = 1.0) -> int:
    """Steps owed for the images between two readings of the clock: many at first, then few."""

    def owed(images: int) -> int:
        return math.ceil(pace * (math.sqrt(images) + images / IMAGES_PER_STEP))

    return min(most_steps(classes, pace), owed(until) - owed(since))


def span(lesson: Lesson) -> tuple[int, int]:
    """The lesson as two readings of one clock. Even a single new label is worth some steps."""
    since = lesson.since.total
    return since, max(lesson.until.total, since + LABELS_WORTH * bool(lesson.new_labels))


def untrained(**parameters: Tensor) -> Tensors:
    """The tensors that `descend` starts from: the parameters, Adam's moments and a count."""
    tensors = {"steps": torch.tensor(0)}
    for name, parameter in parameters.items():
        tensors[name] = parameter
        tensors[f"{name}.moments"] = parameter.new_zeros(2, *parameter.shape)
    return tensors


def adam(parameter: Tensor, gradient: Tensor, moments: Tensor, step: int) -> tuple[Tensor, Tensor]:
    mean, square = moments[0].lerp(gradient, 0.1), moments[1].lerp(gradient**2, 0.001)
    direction = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
    return direction, torch.stack([mean, square])


def sgd(parameter: Tensor, gradient: Tensor, moments: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """With the momentum and weight decay that the papers inherit from CoOp."""
    velocity = 0.9 * moments[0] + gradient + 5e-4 * parameter
    return velocity, torch.stack([velocity, moments[1]])


def descend(
    tensors: Tensors,
    loss: Callable[[Tensors], Tensor],
    learning_rates: list[float],
    optimiser: Optimiser = adam,
    after_step: Callable[[Tensors], Tensors] = lambda tensors: tensors,
) -> Iterator[Tensors]:
    """One step per learning rate. Yields new tensors after each and changes none.

    Written out because the moments travel with the state: another worker may take the next step.
    """
    names = [name for name in tensors if f"{name}.moments" in tensors]
    for rate in learning_rates:
        parameters = {name: tensors[name].detach().requires_grad_() for name in names}
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(tensors | parameters), list(parameters.values()))
        step = int(tensors["steps"]) + 1
        tensors = tensors | {"steps": torch.tensor(step)}
        for name, gradient in zip(names, gradients, strict=True):
            direction, moments = optimiser(
                tensors[name], gradient, tensors[f"{name}.moments"], step
            )
            tensors |= {name: tensors[name] - rate * direction, f"{name}.moments": moments}
        tensors = after_step(tensors)
        yield tensors


def last(descent: Iterator[Tensors]) -> Tensors:
    """Run it to its end, without holding on to the steps on the way."""
    return deque(descent, maxlen=1).pop()
