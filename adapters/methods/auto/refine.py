"""Pseudo-labels in which the words, the class prototypes and the neighbours agree."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.graph import Neighbours, ballots
from clipshift.adapters.methods.auto.space import DAMPING, Space, average
from clipshift.adapters.methods.auto.text import Text

ROUNDS = 8
TEXT_WEIGHT = 0.17
TEXT_DAMPING = 0.35  # how far images are damped before they are matched with text
DEBIAS = 0.4  # the share of a class's mean logit that is taken for bias
NAMELESS = 0.034  # what a class gets back for resembling the bare template, as all images do
PROTOTYPE_WEIGHT = 5.5
REGRESSION_WEIGHT = 40.0
NEIGHBOUR_WEIGHT = 2.1
BLOCK_CELLS = 2**19  # logits worked on at a time, so that the temporaries stay in the caches


@dataclass(frozen=True)
class Prior:
    """The text's logits, less the bias that the stream shows."""

    linear: Tensor  # [C, d]
    offset: Tensor  # [C]
    reliance: float  # what one of CLIP's logits counts for in refinement; already in the others

    @classmethod
    def of(cls, text: Text, space: Space, images: Tensor, weights: Tensor) -> "Prior":
        classes = text.classes - text.classes.mean(0)
        spread = average(((images - space.centre) @ classes.T).square(), weights).sqrt().mean()
        # Text that tells the images far apart is text that can be relied on.
        reliance = TEXT_WEIGHT * float(spread) * len(classes) ** 0.27
        linear = classes.lerp(classes @ space.damper, TEXT_DAMPING)
        kept = (1 - DEBIAS) * space.centre + NAMELESS * F.normalize(text.nameless, dim=0)
        return cls(reliance * linear, reliance * (classes @ kept - linear @ space.centre), reliance)


@dataclass(frozen=True)
class Refinement:
    logits: Tensor  # [N, C], in which no image has voted for itself
    contrast: Tensor  # [C, d] the prototypes' evidence, as weights on a new image's direction
    votes: Tensor  # [A, VOTES] in logits
    choices: Tensor  # [A, VOTES]


def refine(
    prior: Tensor,
    labels: Tensor,
    weights: Tensor,
    directions: Tensor,
    space: Space,
    anchors: Tensor,
    neighbours: Neighbours,
) -> Refinement:
    """Start from `prior` [N, C], and in each round add what all the other images believe."""
    classes, count = prior.shape[1], weights.sum().clamp_min(1)
    known = (labels >= 0).nonzero()[:, 0]
    truth = F.one_hot(labels[known], classes).to(prior)

    damped = directions @ space.damper  # [N, d]
    own = damped.square().sum(1, keepdim=True)
    ridge = DAMPING * count / directions.shape[1]
    reach = (damped * directions).sum(1, keepdim=True) / ridge  # leverage, for a weight of 1

    experience = (count / 200) ** 0.14
    by_angle = experience * PROTOTYPE_WEIGHT / average(own.sqrt(), weights).clamp_min(1e-3)
    by_regression = experience * REGRESSION_WEIGHT / classes

    logits, block = prior.clone(), max(1, BLOCK_CELLS // classes)
    for _ in range(ROUNDS):
        beliefs = logits.softmax(1).index_copy_(0, known, truth)
        votes, choices = ballots(beliefs[anchors])
        votes = experience * NEIGHBOUR_WEIGHT * votes
        shares = beliefs.sub_(average(beliefs, weights)).mul_(weights[:, None])  # [N, C]
        prototypes = shares.T @ damped  # [C, d]

        for rows in (slice(start, start + block) for start in range(0, len(prior), block)):
            # The angle to a prototype ignores its size, which lets a class that the text neglects
            # find its cluster. The regression does not, which lets a class that never occurs fade.
            angles = _projections(damped[rows], prototypes, shares[rows], own[rows])
            regressed = directions[rows] @ prototypes.T / ridge - reach[rows] * shares[rows]
            regressed /= (1 - reach[rows] * weights[rows, None]).clamp_min(1e-3)
            evidence = by_angle * angles + by_regression * regressed
            logits[rows] = prior[rows] + evidence + neighbours[rows].poll(votes, choices, classes)

    units = prototypes / (prototypes.square().sum(1, keepdim=True) + 1e-3).sqrt()
    contrast = by_angle * units @ space.damper + by_regression / ridge * prototypes
    return Refinement(logits, contrast, votes, choices)


def _projections(damped: Tensor, prototypes: Tensor, shares: Tensor, own: Tensor) -> Tensor:
    """Each image's length [N, C] along each prototype, once its own share is taken out of it."""
    overlap = damped @ prototypes.T
    others = overlap - shares * own
    squared = prototypes.square().sum(1) - shares * (overlap + others)
    return others * torch.rsqrt(squared.clamp_min(0) + 1e-3)
