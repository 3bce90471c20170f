"""Which unlabelled images are worth keeping."""

import torch
from torch import Tensor

from clipshift.adapters.pausing import Pause, never_pause
from clipshift.adapters.selection import rank_within_class

NEAR_IDENTICAL = 0.995  # cosine between two frames that count as one
MAX_SIZE = 65_536
BLOCK = 512  # arrivals compared at a time, which bounds the similarity matrix
LIFETIME = 4  # buffers' worth of newer images after which even a rare class's image ages out


def default_size(classes: int) -> int:
    return min(max(4096, 16 * classes), MAX_SIZE)


def novel(held: Tensor, arrivals: Tensor, pause: Pause = never_pause) -> Tensor:
    """For each arrival [n, d], whether it differs from all held images and earlier arrivals."""
    verdicts = [torch.ones(0, dtype=torch.bool, device=held.device)]
    for block in arrivals.split(BLOCK):
        repeats_held = (block @ held.T > NEAR_IDENTICAL).any(1)
        repeats_earlier = (block @ block.T > NEAR_IDENTICAL).tril(-1).any(1)
        verdicts.append(~(repeats_held | repeats_earlier))
        held = torch.cat([held, block[verdicts[-1]]])
        pause()
    return torch.cat(verdicts)


def survivors(classes: Tensor, ages: Tensor, size: int) -> Tensor:
    """Which images [N] stay: each class's newest in turn, so that common ones give way first."""
    expired = ages > LIFETIME * size
    turns = rank_within_class(classes, -ages).masked_fill(expired, len(ages))
    newest_first = ages.argsort(stable=True)
    stay = torch.zeros_like(expired)
    stay[newest_first[turns[newest_first].argsort(stable=True)[:size]]] = True
    return stay & ~expired
