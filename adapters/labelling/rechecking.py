"""What all the other labels, and the class names, say that a labelled image is.

A version cannot tell: it has learned from each label, and may simply obey it.
"""

import itertools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

RIDGE = 1.0
BLOCK = 1024  # rows whose logits exist at a time
SLIPS = 0.1  # the share of labels that is taken to be wrong, in weighing the evidence
# Logits for each unit of the regression's prediction, and of the names' cosines.
LABEL_WEIGHTS = (0, 2, 4, 8, 16)
NAME_WEIGHTS = (0, 12, 25, 50, 100)


class SecondOpinion(NamedTuple):
    columns: Tensor  # [L, k] the likeliest classes, best first
    scores: Tensor  # [L, k]
    support: Tensor  # [L] the score of the given label


def second_opinion(
    directions: Tensor, given: Tensor, images: Tensor, classes: Tensor, top_k: int
) -> SecondOpinion:
    """For images with `directions` [L, D], embeddings `images` [L, d] and labels `given` [L].

    `given` indexes `classes` [C, d], the names' embeddings. C stands for background.
    """
    width = len(classes) + int((given == len(classes)).any())
    gram = directions.T @ directions + RIDGE * torch.eye(directions.shape[1]).to(directions)
    solved = torch.linalg.solve(gram, directions.T).T  # [L, D]
    weights = solved.new_zeros(width, solved.shape[1]).index_add(0, given, solved)
    leverage = (solved * directions).sum(1, keepdim=True)
    mean_image = images.mean(0)

    def evidence(rows: Tensor) -> tuple[Tensor, Tensor]:
        """Both [n, width]. Ridge regression has a closed form for leaving each image out."""
        own = leverage[rows] * F.one_hot(given[rows], width)
        by_labels = (directions[rows] @ weights.T - own) / (1 - leverage[rows])
        by_names = (images[rows] - mean_image) @ classes.T
        return by_labels, F.pad(by_names, (0, width - len(classes)))

    everything = torch.arange(len(given), device=given.device)
    sample = everything[:: 1 + len(given) // BLOCK]
    of_labels, of_names = _weigh(*evidence(sample), given[sample])
    blocks = []
    for rows in everything.split(BLOCK):
        by_labels, by_names = evidence(rows)
        beliefs = (of_labels * by_labels + of_names * by_names).softmax(1)
        scores, columns = beliefs.topk(min(top_k, width))
        blocks.append((columns, scores, beliefs.gather(1, given[rows, None])[:, 0]))
    return SecondOpinion._make(map(torch.cat, zip(*blocks, strict=True)))


def _weigh(by_labels: Tensor, by_names: Tensor, given: Tensor) -> tuple[int, int]:
    """The two weights under which the labels are likeliest. Meaningless names get none."""

    def likelihood(weights: tuple[int, int]) -> float:
        beliefs = (weights[0] * by_labels + weights[1] * by_names).softmax(1)
        support = beliefs.gather(1, given[:, None])
        return float(((1 - SLIPS) * support + SLIPS / beliefs.shape[1]).log().sum())

    return max(itertools.product(LABEL_WEIGHTS, NAME_WEIGHTS), key=likelihood)
