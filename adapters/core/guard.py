"""Signs that a new version would do harm."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

MIN_IMAGES = 64  # fewer can all be one class by chance
MIN_MISSES = 3


def all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in tensors)


def has_collapsed(adapted: Tensor, zero_shot: Tensor, targets: Tensor, guesses: Tensor) -> bool:
    """Whether nearly all predictions [N] went to a class that seems to be under half of the stream.

    Zero-shot undercounts a class as much as it misses it, which shows in its `guesses` [n] for the
    images that the user has given `targets` [n].
    """
    if len(adapted) < MIN_IMAGES:
        return False
    favourite = torch.bincount(adapted).argmax()
    share, zero_shot_share = ((p == favourite).float().mean() for p in (adapted, zero_shot))
    found = guesses[targets == favourite] == favourite
    recall = (found.sum() + 1) / (len(found) + 1)
    blind = len(found) >= MIN_MISSES and 10 * found.sum() < len(found)  # its count says nothing
    return bool(share > 0.95 and zero_shot_share < recall / 2 and not blind)


def clearly_worse(right: Tensor, rival_right: Tensor) -> bool:
    """McNemar's test, at two standard deviations, on which held-out images each got right."""
    lost, won = int((rival_right & ~right).sum()), int((right & ~rival_right).sum())
    return lost - won > 2 * math.sqrt(lost + won)
