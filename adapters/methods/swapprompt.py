"""SwapPrompt (Ma, Zhang, Guo and Xu, 2023), online.

UPL's selection, seen through two augmented views. A target prompt, the moving average of the
online one, says what the online prompt should predict on the other view.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters import method
from adapters.method import Lesson, State
from adapters.methods.upl import UPL
from adapters.prompt import PromptOptions, descend
from adapters.views import Views, gentle


class SwapPromptOptions(PromptOptions):
    target_decay: float = Field(0.9, ge=0, le=1)
    swap_weight: float = Field(1.0, ge=0, le=100)


def swapped_prediction_loss(
    online: Tensor, target: Tensor, labels: Tensor, swap_weight: float
) -> Tensor:
    """`online` and `target` are the two prompts' logits [2, n, C] on the two views."""
    predictions = online.flatten(0, 1)
    swapped = F.cross_entropy(predictions, target.flip(0).softmax(-1).flatten(0, 1))
    pseudo = F.cross_entropy(predictions, torch.cat([labels, labels]))
    return 2 * (swap_weight * swapped + pseudo)  # each is a sum over the views


class SwapPrompt(UPL):
    Options: ClassVar[type[method.Options]] = SwapPromptOptions
    options: SwapPromptOptions
    needs_pixels = True

    def start(self) -> State:
        return State(super().start().tensors | {"target": self.context.initial})

    def views(self, lesson: Lesson, rows: Tensor) -> Tensor:
        """[2, n, d]. The plain embedding stands in for an image whose pixels are gone."""
        views = lesson.look(Views("gentle", self.vocabulary.backbone, gentle, 2), rows)
        missing = ~views.any(-1, keepdim=True)
        return torch.where(missing, lesson.images[rows, None], views).transpose(0, 1)

    def train(
        self, tensors: dict[str, Tensor], lesson: Lesson, rows: Tensor, labels: Tensor, steps: int
    ) -> dict[str, Tensor]:
        views, target = self.views(lesson, rows), tensors["target"]

        def logits(context: Tensor) -> Tensor:
            return self.vocabulary.logits(views, self.context.embed(context, lesson.pause))

        def loss(tensors: dict[str, Tensor]) -> Tensor:
            online = logits(tensors["context"])
            return swapped_prediction_loss(online, logits(target), labels, self.options.swap_weight)

        for trained in descend(tensors, loss, [self.options.learning_rate] * steps):
            target = trained["context"].lerp(target, self.options.target_decay)
        return trained | {"target": target}
