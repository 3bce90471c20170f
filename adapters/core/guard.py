"""Signs that a new version would do harm."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

MIN_IMAGES = 64  # fewer can all be one class by chance


def all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in tensors)


def has_collapsed(adapted: Tensor, zero_shot: Tensor) -> bool:
    """Whether nearly all predictions [N] went to one class that zero-shot gives few of them."""
    if len(adapted) < MIN_IMAGES:
        return False
    favourite = torch.bincount(adapted).argmax()
    share, zero_shot_share = ((p == favourite).float().mean() for p in (adapted, zero_shot))
    return bool(share > 0.95 and zero_shot_share < 0.5)


def clearly_worse(right: Tensor, zero_shot_right: Tensor) -> bool:
    """McNemar's test, at two standard deviations, on which held-out images each got right."""
    lost, won = int((zero_shot_right & ~right).sum()), int((right & ~zero_shot_right).sum())
    return lost - won > 2 * math.sqrt(lost + won)
