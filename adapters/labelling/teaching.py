"""Which images to label next: those that speak for the most doubt that no label covers yet."""

import torch
from torch import Tensor

POOL = 1024  # images that stand for a buffer of any size, which bounds the cost
LEAST_DOUBT = 0.02  # an answer can be sure and wrong
OWN_DOUBT = 1.5  # the power to which an image's own doubt counts, beside that of its likes


def most_telling(
    pool: Tensor, margins: Tensor, eligible: Tensor, labelled: Tensor, count: int
) -> list[int]:
    """Up to `count` rows of the directions `pool` [N, D], best first, by greedy facility location.

    `margins` [N] are the leads of the best scores over the next, `eligible` [N] says which may
    be chosen, and `labelled` [L, D] has the directions of the examples so far.
    """
    likeness, doubt = _likeness(pool, pool), 1 + LEAST_DOUBT - margins
    covered = _likeness(labelled, pool).amax(0) if len(labelled) else torch.zeros_like(doubt)
    rows, eligible = [], eligible.clone()
    for _ in range(min(count, int(eligible.sum()))):
        worth = ((likeness - covered).clamp_min_(0) @ doubt) * doubt**OWN_DOUBT
        rows.append(row := int(worth.masked_fill(~eligible, -1).argmax()))
        covered, eligible[row] = covered.maximum(likeness[row]), False
    return rows


def _likeness(some: Tensor, others: Tensor) -> Tensor:
    return (some @ others.T).clamp_min(0).square()
