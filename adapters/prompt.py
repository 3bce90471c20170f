"""The learned context that all classes share, and the loop that trains it."""

import math
import os.path
from collections.abc import Callable, Iterator
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor

from adapters.backbone import Prompts, slot
from adapters.method import Options
from adapters.vocabulary import Vocabulary, fill

DEFAULT_CONTEXT = "a photo of a "
MAX_STEPS = 40  # in one update, however many batches it merges
IMAGES_PER_STEP = 32  # the slowest pace, which lets a settled prompt follow drift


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
        self._rows = [[*row[:first], *slots, *row[first + len(words) :]] for row in rows]
        self.initial: Tensor = self._text.token_embeddings[words]  # [L, W]

    def _tokenize(self, vocabulary: Vocabulary, template: str) -> tuple[list[list[int]], list[int]]:
        rows = [self._text.row(fill(template, name)) for name in vocabulary.names]
        opening = self._text.words(template.partition("{}")[0].strip())
        # A word that touches the `{}` can merge with the name, and is then no part of the context.
        bodies = [row[len(self._text.start_tokens) :] for row in rows]
        return rows, list(os.path.commonprefix([opening, *bodies]))

    @cached_property
    def embed(self) -> Prompts:
        """Call it with a context [..., L, W] for unit class embeddings [..., C, d]."""
        return self._text.prompts(self._rows)


def steps_due(since: int, until: int, pace: float = 1.0) -> int:
    """Steps owed for the images between two readings of the clock: many at first, then few."""

    def owed(images: int) -> int:
        return math.ceil(pace * (math.sqrt(images) + images / IMAGES_PER_STEP))

    return min(MAX_STEPS, owed(until) - owed(since))


def untrained(**parameters: Tensor) -> dict[str, Tensor]:
    """The tensors that `descend` starts from: the parameters, Adam's moments and the clock."""
    tensors = {"steps": torch.tensor(0), "clock": torch.tensor(0)}
    for name, parameter in parameters.items():
        tensors[name] = parameter
        tensors[f"{name}.moments"] = parameter.new_zeros(2, *parameter.shape)
    return tensors


def descend(
    tensors: dict[str, Tensor],
    loss: Callable[[dict[str, Tensor]], Tensor],
    learning_rates: list[float],
) -> Iterator[dict[str, Tensor]]:
    """Adam, one step per learning rate. Yields new tensors after each and changes none.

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
            mean, square = tensors[f"{name}.moments"]
            mean, square = mean.lerp(gradient, 0.1), square.lerp(gradient**2, 0.001)
            direction = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
            tensors[name] = tensors[name] - rate * direction
            tensors[f"{name}.moments"] = torch.stack([mean, square])
        yield tensors
