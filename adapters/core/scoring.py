"""Scorers: modules from images' features to their scores. Each image is scored alone."""

from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clipshift.adapters.core.features import MODEL, Features
from clipshift.adapters.core.labels import BACKGROUND

SAME_IMAGE = (0.985, 0.995)  # cosines over which a label goes from no say to the last word
LAST_WORD = 20.0  # logits by which it then leads


class Scores(NamedTuple):
    logits: Tensor  # [B, C]
    fit: Tensor | None = None  # [B] from 0 to 1: how well an image fits any class at all
    rejected: Tensor | None = None  # [B] true for "none of these"
    # For `explain`, from methods that correct their prompt with a memory:
    prompt_logits: Tensor | None = None  # [B, C] on the scale of `logits`
    neighbours: Tensor | None = None  # [B, k] rows of the state's `image_ids`, nearest first

    @property
    def probabilities(self) -> Tensor:
        """[B, C]. A lone class has no rival but "none of these", so its score is the fit."""
        if self.logits.shape[1] == 1 and self.fit is not None:
            return self.fit[:, None]
        return self.logits.softmax(1)

    @property
    def verdicts(self) -> Tensor:
        """[B] the best class, or BACKGROUND."""
        best = self.logits.argmax(1)
        return best if self.rejected is None else best.masked_fill(self.rejected, BACKGROUND)


class Scorer(nn.Module):
    costly: ClassVar[bool] = False  # whether scoring an image costs as much as encoding it

    def forward(self, features: Features) -> Scores:
        raise NotImplementedError


class Linear(Scorer):
    def __init__(self, classes: Tensor, logit_scale: float) -> None:
        super().__init__()
        self.classes, self.logit_scale = nn.Buffer(classes), logit_scale

    def forward(self, features: Features) -> Scores:
        return Scores(self.logit_scale * (features[MODEL] @ self.classes.T))


class Obeying(Scorer):
    """Gives a labelled image, or a copy of it, its label, whatever `scorer` says."""

    def __init__(self, scorer: Scorer, images: Tensor, targets: Tensor) -> None:
        """`targets` [n] are class indices or BACKGROUND, for the embeddings `images` [n, d]."""
        super().__init__()
        self.scorer = scorer
        self.images, self.targets = nn.Buffer(F.normalize(images)), nn.Buffer(targets)

    def forward(self, features: Features) -> Scores:
        scores: Scores = self.scorer(features)
        cosine, nearest = (F.normalize(features[MODEL]) @ self.images.T).max(1)
        start, end = SAME_IMAGE
        say = ((cosine - start) / (end - start)).clamp(0, 1).square()
        target = self.targets[nearest]
        is_class, column = target >= 0, target.clamp_min(0)[:, None]

        behind = scores.logits.amax(1, keepdim=True) - scores.logits.gather(1, column)
        push = (say * is_class)[:, None] * (behind + LAST_WORD)
        rejected = torch.zeros_like(is_class) if scores.rejected is None else scores.rejected
        return scores._replace(
            logits=scores.logits.scatter_add(1, column, push),
            fit=None if scores.fit is None else scores.fit.lerp(is_class.to(say), say),
            # Not `where`, which ONNX Runtime lacks for booleans.
            rejected=(say > 0.5) & ~is_class | (say <= 0.5) & rejected,
        )
