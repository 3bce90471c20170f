"""What each training step sees, and at what rate: our schedule, and the papers'."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from clipshift.adapters.views import Augmentation

PAPER_RATE = 2e-3
PAPER_WARM_UP_RATE = 1e-5


@dataclass(frozen=True)
class Step:
    rate: float
    rows: Tensor  # [n] of the lesson
    labels: Tensor  # [n]
    epoch: int = 0


@dataclass(frozen=True)
class Paper:
    """Where the published recipes differ. All use SGD, and encode fresh views at every step."""

    epochs: int
    batch_size: int
    augment: Augmentation
    views: int = 1

    def steps(self, rows: Tensor, labels: Tensor) -> list[Step]:
        def rate(epoch: int) -> float:
            cosine = PAPER_RATE * (1 + math.cos(math.pi * (epoch - 1) / self.epochs)) / 2
            return cosine if epoch else PAPER_WARM_UP_RATE

        chance = seeded(0)
        return [
            Step(rate(epoch), rows[batch], labels[batch], epoch)
            for epoch in range(self.epochs)
            for batch in one_epoch(len(rows), self.batch_size, chance)
        ]


def seeded(seed: int) -> torch.Generator:
    """On the CPU, so that every device draws the same; and private, since threads share torch's."""
    return torch.Generator().manual_seed(seed)


def noise(like: Tensor, *shape: int, seed: int = 0, deviation: float = 0.02) -> Tensor:
    """By default at the scale of CLIP's token embeddings."""
    return (deviation * torch.randn(shape, generator=seeded(seed))).to(like)


def one_epoch(count: int, batch_size: int, chance: torch.Generator) -> list[Tensor]:
    """Shuffled batches of indices. A short last one is dropped, unless it is the only one."""
    batches = torch.randperm(count, generator=chance).split(batch_size)
    return list(batches[: max(1, count // batch_size)])


def annealed_rates(peak: float, count: int) -> list[float]:
    """They rise for the first tenth of the steps, and fall along a cosine."""
    return [
        peak * min(1, 10 * (step + 1) / count) * (1 + math.cos(math.pi * step / count)) / 2
        for step in range(count)
    ]


def annealed(peak: float, count: int, rows: Tensor, labels: Tensor, batch_size: int) -> list[Step]:
    """`count` steps at `annealed_rates`, on shuffled batches."""
    chance, batches = seeded(0), list[Tensor]()
    while len(batches) < count:
        batches += one_epoch(len(rows), batch_size, chance)
    schedule = zip(annealed_rates(peak, count), batches, strict=False)
    return [Step(rate, rows[batch], labels[batch]) for rate, batch in schedule]
