"""Which images to train on, and with which labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.labels import BACKGROUND, UNLABELLED
from clipshift.adapters.pausing import Pause, never_pause

BLOCK = 256


def rank_within_class(classes: Tensor, merit: Tensor) -> Tensor:
    """Each item's rank [N] among those of its class, 0 for the best. Ties go to the earlier."""
    order = merit.argsort(descending=True, stable=True)
    order = order[classes[order].argsort(stable=True)]
    grouped = classes[order]
    ranks = torch.empty_like(order)
    ranks[order] = torch.arange(len(order), device=order.device) - torch.searchsorted(
        grouped, grouped
    )
    return ranks


def examples(given: Tensor) -> tuple[Tensor, Tensor]:
    """The rows [n] that the user has given a class, and those classes [n]."""
    rows = (given >= 0).nonzero()[:, 0]
    return rows, given[rows]


def top_k_per_class(logits: Tensor, given: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """UPL's selection: assign each image its likeliest class, then keep each class's k surest.

    `given` [N] holds the user's labels. Those images are always kept, and rank first.
    Returns the chosen rows [n] and their labels [n].
    """
    # In double precision, because confidences near 1 would tie in single.
    confidence, guessed = F.log_softmax(logits.double(), dim=1).max(1)
    labelled = given != UNLABELLED
    labels = torch.where(labelled, given, guessed)
    ranks = rank_within_class(labels, confidence.masked_fill(labelled, torch.inf))
    rows = (((ranks < k) | labelled) & (labels != BACKGROUND)).nonzero()[:, 0]
    return rows, labels[rows]


def lookalikes(
    images: Tensor, given: Tensor, rows: Tensor, count: int, pause: Pause = never_pause
) -> Tensor:
    """For each of `rows`, the `count` other unlabelled images nearest to it, as rows [n, count]."""
    # From the centre, since all of a stream's embeddings share a large offset.
    directions, nearest = F.normalize(images - images.mean(0)), []
    for block in rows.split(BLOCK):
        cosines = (directions[block] @ directions.T).masked_fill(given != UNLABELLED, -2)
        nearest.append(cosines.scatter(1, block[:, None], -2).topk(count).indices)
        pause()
    return torch.cat(nearest)
