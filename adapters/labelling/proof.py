"""What a fair sample proves about the stream, with 95% confidence."""

import math
from typing import NamedTuple

import torch
from scipy.special import bdtr, betaincinv
from torch import Tensor

RISK = 0.05  # of a statement being false
START_SPACING = 4


class Share(NamedTuple):
    value: float
    low: float
    high: float


class Curve(NamedTuple):
    """What each threshold would accept of a sample, from the strictest on. All are [T]."""

    thresholds: Tensor
    accepted: Tensor
    wrong: Tensor


def share(hits: int, trials: int) -> Share:
    """With Clopper and Pearson's interval. Narrower ones fail too often near 100%."""
    low = betaincinv(hits, trials - hits + 1, RISK / 2) if hits else 0
    high = betaincinv(hits + 1, trials - hits, 1 - RISK / 2) if hits < trials else 1
    return Share(hits / trials, float(low), float(high))


def curve(scores: Tensor, right: Tensor) -> Curve:
    """From answers' `scores` [N], and whether each was `right` [N]."""
    scores, order = scores.cpu().sort(descending=True)
    thresholds, ties = scores.unique_consecutive(return_counts=True)
    accepted = ties.cumsum(0)
    return Curve(thresholds, accepted, (~right.cpu()[order]).cumsum(0)[accepted - 1])


def fewest_to_prove(precision: float, risk: float = RISK) -> int:
    """Answers, all of them right."""
    return math.ceil(math.log(risk) / math.log(precision))


def most_lenient(curve: Curve, precision: float) -> int | None:
    """The last point of the curve that is proven to have that precision on fresh images.

    Taking any point that passes its own test would pick a lucky one. So they are tested in order
    until one fails, which adds no risk. A large sample can afford a few starts, which share the
    risk, so that a few sure mistakes do not end the walk at once.
    """
    size, fewest = int(curve.accepted[-1:].sum()), fewest_to_prove(precision)
    if size < fewest:
        return None
    starts = 1 + int(math.log(size / fewest, START_SPACING))
    risk, proven = RISK / starts, []
    passes = torch.from_numpy(
        bdtr(curve.wrong.numpy(), curve.accepted.numpy(), 1 - precision) <= risk
    )
    for step in range(starts):
        least = min(size, fewest_to_prove(precision, risk) * START_SPACING**step)
        first = int((curve.accepted < least).sum())
        if run := int(passes[first:].cumprod(0).sum()):
            proven.append(first + run - 1)
    return max(proven, default=None)
