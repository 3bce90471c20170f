"""A fitted head, and how it answers."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from clipshift.adapters.core.anything import fit_score, margins
from clipshift.adapters.core.labels import BACKGROUND
from clipshift.adapters.core.scoring import Scores
from clipshift.adapters.methods.auto.examples import overrule
from clipshift.adapters.methods.auto.graph import Neighbours
from clipshift.adapters.methods.auto.outsiders import is_background, pooled
from clipshift.adapters.methods.auto.space import Space

PER_ANCHOR = ("votes", "choices", "margins", "labels")


def _stored_as(name: str) -> str:
    return f"memory.{name}" if name in PER_ANCHOR else f"head.{name}"


@dataclass(frozen=True)
class Head:
    """Text, prompt, labels, trust and calibration are all folded into the first four tensors."""

    linear: Tensor  # [C, d] on the image
    offset: Tensor  # [C]
    contrast: Tensor  # [C, d] on the image's direction from the centre
    votes: Tensor  # [A, 2 VOTES] the logits that each anchor gives to its choices
    choices: Tensor  # [A, 2 VOTES]
    margins: Tensor  # [A] how well each anchor fits the classes
    labels: Tensor  # [A] the user's
    text: Tensor  # [C, d] for margins
    centre: Tensor  # [d]
    damper: Tensor  # [d, d] in half precision

    @classmethod
    def load(cls, tensors: dict[str, Tensor]) -> "Head | None":
        if _stored_as("linear") not in tensors:
            return None
        return cls(**{field.name: tensors[_stored_as(field.name)] for field in fields(cls)})

    def tensors(self) -> dict[str, Tensor]:
        return {_stored_as(name): tensor.contiguous() for name, tensor in vars(self).items()}

    def classifier(self, anchors: Tensor, anything: Tensor) -> Callable[[Tensor], Scores]:
        """`anchors` [A, d] are the remembered embeddings. There may be none left."""
        space = Space(self.centre, self.damper.float())
        keys = space.keys(space.directions(anchors))
        background = anchors[self.labels == BACKGROUND]
        has_examples = bool((self.labels >= 0).any())

        def classify(images: Tensor) -> Scores:
            directions = space.directions(images)
            near = Neighbours.among(space.keys(directions) @ keys.T)
            cosines = (anchors[near.anchors] @ images[..., None])[..., 0]  # [B, k]
            labels = self.labels[near.anchors]

            logits = images @ self.linear.T + self.offset + directions @ self.contrast.T
            logits += near.poll(self.votes, self.choices, len(self.offset))
            if has_examples:
                logits = overrule(logits, cosines, labels)

            own = margins(images, self.text, anything)
            fit = fit_score(pooled(own, self.margins[near.anchors], cosines, self.centre))
            rejected = torch.zeros_like(fit, dtype=torch.bool)
            if len(background):
                nearest = (images @ background.T).amax(1)
                rival = cosines.masked_fill(labels < 0, -1).amax(1)  # a nearer example of a class
                rejected = is_background(images, nearest, fit, self.centre) & (nearest > rival)
            nearest_first = near.anchors.gather(1, cosines.argsort(descending=True))
            return Scores(logits, fit * ~rejected, rejected, neighbours=nearest_first)

        return classify
