"""SwapPrompt (Ma, Zhang, Guo and Xu, 2023).

UPL's selection, seen through two augmented views. A target prompt, the moving average of the
online one, says what the online prompt should predict on the other view.
"""

from typing import ClassVar

from pydantic import Field
from torch import Tensor

from clipshift.adapters.core import method
from clipshift.adapters.core.method import Lesson
from clipshift.adapters.methods.prompted import cross_entropies
from clipshift.adapters.methods.upl import UPL, UPLOptions
from clipshift.adapters.prompts.context import Tensors
from clipshift.adapters.prompts.recipe import Paper, Step
from clipshift.adapters.views import Views, gentle, or_plain, simclr
from clipshift.adapters.vocabulary import Vocabulary

PAPER_TARGET_DECAY = 0.99  # its many small steps need a longer memory


class SwapPromptOptions(UPLOptions):
    target_decay: float = Field(0.9, ge=0, le=1)
    swap_weight: float = Field(1.0, ge=0, le=100)


def swapped_prediction_losses(
    online: Tensor, target: Tensor, labels: Tensor, swap_weight: float
) -> Tensor:
    """[2, ..., n], from the two prompts' logits [2, ..., n, C] on the two views."""
    swapped = cross_entropies(online, target.flip(0).softmax(-1))
    return swap_weight * swapped + cross_entropies(online, labels)


class SwapPrompt(UPL):
    Options: ClassVar[type[method.Options]] = SwapPromptOptions
    options: SwapPromptOptions
    paper = Paper(epochs=50, batch_size=32, augment=simclr, views=2)
    context_length = 4

    def __init__(self, vocabulary: Vocabulary, options: SwapPromptOptions) -> None:
        super().__init__(vocabulary, options)
        self.needs_pixels = True

    def untrained(self) -> Tensors:
        return super().untrained() | {"target": self.context.initial}

    def stored_views(self, lesson: Lesson, rows: Tensor) -> Tensor:
        views = lesson.look(Views("gentle", self.vocabulary.backbone, gentle, 2), rows)
        return or_plain(views, lesson.images[rows])

    def loss(self, tensors: Tensors, lesson: Lesson, step: Step, images: Tensor) -> Tensor:
        online, target = (self.logits(tensors[n], lesson, images) for n in ("context", "target"))
        losses = swapped_prediction_losses(online, target, step.labels, self.options.swap_weight)
        return self.total(losses, lesson, step)

    def after_step(self, tensors: Tensors) -> Tensors:
        decay = PAPER_TARGET_DECAY if self.as_published else self.options.target_decay
        return tensors | {"target": tensors["context"].lerp(tensors["target"], decay)}
