"""Whether an image fits a task's classes at all, or is rather anything else."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from clipshift.adapters.core.features import MODEL, Features
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.encoders import Backbone
from clipshift.adapters.vocabulary import Vocabulary

# Nearly any image is one of these, so an image that prefers them to every class fits no class.
ANYTHING = """thing object animal person vehicle building food plant landscape furniture tool
    document clothing texture room machine toy drawing screen sky flower container street face"""
FOREIGN_MARGIN = -2.0  # logits; at this margin an image is as likely foreign as not

_anything: WeakKeyDictionary[Backbone, Tensor] = WeakKeyDictionary()


def embed_anything(backbone: Backbone) -> Tensor:
    if backbone not in _anything:
        texts = [f"a photo of a {word}." for word in ANYTHING.split()]
        _anything[backbone] = backbone.text.embed(texts)
    return _anything[backbone]


def margins(images: Tensor, classes: Tensor, anything: Tensor) -> Tensor:
    """By how many logits [N] each image prefers its best class to the best generic word."""
    return torch.amax(images @ classes.T, 1) - torch.amax(images @ anything.T, 1)


def margin_unit(anything: Tensor) -> float:
    """From the generic words [G, d] times the logit scale, which only SigLIP lets rise past 100.

    Its margins are half as wide again as CLIP's, for the same shares of own and foreign images.
    """
    return 1.5 if anything[0].norm() > 101 else 1.0


def fit_score(margins: Tensor) -> Tensor:
    """From 0 to 1, and one half where foreign images begin. `margins` are in `margin_unit`s."""
    return ((margins - FOREIGN_MARGIN) / 2).sigmoid()


class YesOrNo(Scorer):
    """For a task of one class, where the only question is whether an image fits."""

    def __init__(self, scorer: Scorer, vocabulary: Vocabulary, threshold: float) -> None:
        super().__init__()
        scale = vocabulary.backbone.logit_scale
        self.scorer, self.threshold = scorer, threshold
        self.classes = nn.Buffer(scale * vocabulary.zero_shot)
        self.anything = nn.Buffer(scale * embed_anything(vocabulary.backbone))
        self.unit = margin_unit(self.anything)

    def forward(self, features: Features) -> Scores:
        scores: Scores = self.scorer(features)
        fit = scores.fit
        if fit is None:
            fit = fit_score(margins(features[MODEL], self.classes, self.anything) / self.unit)
        return scores._replace(fit=fit, rejected=fit < self.threshold)
