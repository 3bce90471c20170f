"""What the user's labels say, by themselves."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.graph import Neighbours, ballots
from clipshift.adapters.methods.auto.space import Space

GENTLE, STRONG = 3.0, 22.0  # logits by which a full-sized error is corrected
ENOUGH = 3  # labels in every class at which the correction is STRONG
RIDGE = 0.4
CALIBRATION_PRIOR = 10.0  # nats that it would cost to soften the logits to nothing
HOPS = 8
SPREAD = 9.0  # logits for an image whose neighbours a label has wholly reached
DENSE = 150  # images that the graph needs before nearest means near
SAME_IMAGE = (0.985, 0.995)  # cosines over which a label goes from no say to the last word
LAST_WORD = 100.0  # logits


def regress(space: Space, images: Tensor, labels: Tensor, logits: Tensor) -> tuple[Tensor, float]:
    """Weights [C, d] on directions that move `logits` [n, C] towards `labels` [n].

    Ridge regression, with the stream's strong directions penalised as the damper says.
    Also returns the factor that calibrates the moved logits.
    """
    if not len(labels):
        return images.new_zeros(logits.shape[1], images.shape[1]), 1.0
    directions = space.directions(images)
    truth = F.one_hot(labels, logits.shape[1]).to(logits)
    # A class with labels would take images from those without. Until all have some, the labels
    # only mend CLIP's mistakes, and gently.
    coverage = float((truth.sum(0) / ENOUGH).clamp_max(1).mean()) ** 3
    strength = GENTLE + coverage * (STRONG - GENTLE)
    errors = truth - (1 - coverage / 2) * logits.softmax(1)
    damped = directions @ space.damper
    system = damped.T @ directions + RIDGE * torch.eye(images.shape[1], device=images.device)
    influence = torch.linalg.solve(system, damped.T)  # [d, n]
    weights = influence @ errors
    leverage = (directions * influence.T).sum(1, keepdim=True)
    left_out = (directions @ weights - leverage * errors) / (1 - leverage)
    return strength * weights.T, _softening(logits + strength * left_out, labels)


def _softening(logits: Tensor, labels: Tensor) -> float:
    """The factor on `logits` [n, C] that best predicts `labels`. Few labels leave it near 1."""

    def surprise(factor: float) -> float:
        doubt = CALIBRATION_PRIOR * (1 - factor) ** 2
        return float(F.cross_entropy(factor * logits, labels, reduction="sum")) + doubt

    return min((0.5, 0.6, 0.7, 0.8, 0.9, 1.0), key=surprise)


def spread(labels: Tensor, neighbours: Neighbours, classes: int) -> tuple[Tensor, Tensor]:
    """Carry the anchors' `labels` [A] along the graph; their votes, in logits, and choices.

    Unlike the regression this stays local, so it is safe when only some classes have labels.
    """
    known = (labels >= 0).nonzero()[:, 0]
    truth = F.one_hot(labels[known], classes).to(neighbours.nearness)
    reached = truth.new_zeros(len(labels), classes).index_copy(0, known, truth)
    for _ in range(HOPS if len(known) else 0):
        reached = neighbours.poll(*ballots(reached), classes).index_copy(0, known, truth)
    # With few unlabelled images to stand in the way, a label would reach everything.
    unlabelled = len(labels) - len(known)
    return ballots(SPREAD * (unlabelled / (len(labels) + DENSE)) ** 1.5 * reached)


def overrule(logits: Tensor, cosines: Tensor, labels: Tensor) -> Tensor:
    """Logits [B, C] in which a labelled image, or a copy of it, gets its label.

    `cosines` and `labels` [B, k] are those of each image's neighbours.
    """
    cosine, nearest = cosines.masked_fill(labels < 0, -1).max(1, keepdim=True)
    start, end = SAME_IMAGE
    say = ((cosine - start) / (end - start)).clamp(0, 1).square()
    return logits.scatter_add(1, labels.gather(1, nearest).clamp_min(0), LAST_WORD * say)
