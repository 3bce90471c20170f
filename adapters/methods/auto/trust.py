"""How far the refined labels may move an answer away from zero-shot.

Refinement finds a cluster for every class, whether or not the class occurs. On a stream of few
classes it cuts them up among the wrong names, so its result has to show that it is real.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.space import average

# A logistic model of "refinement helps", fitted on about 500 streams of all shapes.
EVIDENCE = {"named": 20.3, "cohesion": 11.4, "coverage": 7.6, "variety": 3.75, "information": 1.6}
DOUBT = 39.1
LEAST_CHANCE = 0.1  # a lower chance of helping counts as none
MOST = 0.9  # zero-shot always keeps a say
WARM_UP = 16  # images before trust begins, and again before it can be full
HEADROOM = 0.2  # as zero-shot's own doubt falls below this, there is little left to gain
IN_RUNS = (0.05, 0.15)  # mean cosine of consecutive images, from a shuffled stream to a sorted one
TRUST_IN_RUNS = 0.35
DOUBT_REMOVED = 0.3  # the share of zero-shot's errors that a fully trusted head is taken to fix


def signs(
    zero_shot: Tensor, refined: Tensor, nearest: Tensor, weights: Tensor
) -> dict[str, Tensor]:
    """From logits [N, C], refined labels [N] and the rows [N, k] of each image's neighbours."""
    classes, beliefs = zero_shot.shape[1], zero_shot.softmax(1)
    chance = _collisions(refined, weights, classes)
    agreement = average((refined[nearest] == refined[:, None]).float().mean(1), weights)
    centred = weights[:, None] * (zero_shot - average(zero_shot, weights))
    names = (F.one_hot(refined, classes).to(centred).T @ centred).argmax(1)
    information = _entropy(average(beliefs, weights)) - average(_entropy(beliefs), weights)
    return {
        # The share of images whose cluster, taken as a whole, the text calls by its label.
        "named": average(names[refined] == refined, weights),
        # How much more often than by chance neighbours share a label.
        "cohesion": ((agreement - chance) / (1.01 - chance)).clamp(0, 1),
        # The share of the classes that the refined labels use.
        "coverage": 1 / (chance * classes),
        # The log of the number of classes that zero-shot uses.
        "variety": -_collisions(zero_shot.argmax(1), weights, classes).log(),
        # How much zero-shot's beliefs differ from one image to the next.
        "information": information.clamp_min(0.01).log(),
    }


def trust(signs: dict[str, Tensor], confidence: Tensor, count: Tensor) -> float:
    """From 0 to MOST. `confidence` is zero-shot's mean top probability on `count` images."""
    evidence = torch.stack([EVIDENCE[name] * sign for name, sign in signs.items()]).sum()
    headroom = ((1 - confidence) / HEADROOM).clamp(0, 1) ** 4
    warmth = (count / WARM_UP - 1).clamp(0, 1)
    chance = ((evidence - DOUBT).sigmoid() - LEAST_CHANCE).clamp_min(0) / (1 - LEAST_CHANCE)
    return MOST * float(chance * headroom * warmth)


def foresight(directions: Tensor, weights: Tensor) -> float:
    """A factor on trust, from the images' directions [N, d] in their order of arrival.

    When like follows like, the next images may well be of a class that the buffer lacks.
    """
    likeness = average((directions[1:] * directions[:-1]).sum(1), weights[1:] * weights[:-1])
    start, end = IN_RUNS
    return 1 - (1 - TRUST_IN_RUNS) * float(((likeness - start) / (end - start)).clamp(0, 1))


def confidence(logits: Tensor, weights: Tensor) -> Tensor:
    return average(logits.softmax(1).amax(1), weights)


def calibration(logits: Tensor, zero_shot: Tensor, weights: Tensor, trusted: float) -> float:
    """The factor on `logits` [N, C] at which their mean confidence is the expected accuracy.

    Self-training is surer of itself than it should be, whereas zero-shot is nearly calibrated.
    """
    expected = 1 - (1 - confidence(zero_shot, weights)) * (1 - DOUBT_REMOVED * trusted)
    factor = 1.0
    for _ in range(8):
        factor *= float((2.5 * (expected - confidence(factor * logits, weights))).exp())
    return factor


def _collisions(labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    """The chance that two different images have the same label."""
    totals = weights.new_zeros(classes).index_add(0, labels, weights)
    selves = weights.square().sum()
    pairs = (weights.sum().square() - selves).clamp_min(1e-9)
    return ((totals.square().sum() - selves) / pairs).clamp(1 / classes, 1)


def _entropy(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).sum(-1)
