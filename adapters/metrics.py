"""How well seen and unseen classes are told apart, as compositional zero-shot learning reports."""

from dataclasses import dataclass

import torch
from torch import Tensor

OVERWHELMING = 1000.0  # a bias under which an unseen class always wins
CURVE_POINTS = 20


@dataclass(frozen=True)
class SeenUnseen:
    """Shares from 0 to 1. The first three are each at the bias that suits it best."""

    seen: float
    unseen: float
    harmonic_mean: float
    auc: float  # the area under seen accuracy against unseen accuracy


def harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first + second else 0.0


def seen_unseen(logits: Tensor, labels: Tensor, seen: Tensor) -> SeenUnseen:
    """Sweep a bias on the classes that are not `seen` [C]. `labels` [N] must have both kinds."""
    logits, is_unseen = logits.double(), ~seen[labels]

    def hits(bias: float) -> Tensor:
        return (logits + bias * ~seen).argmax(1) == labels

    # The curve bends where an unseen image's own class overtakes the best seen one.
    gaps = logits[:, seen].amax(1) - logits.gather(1, labels[:, None])[:, 0] - 1e-4
    gaps = gaps[is_unseen & hits(OVERWHELMING)].sort().values
    biases = [*gaps[:: max(len(gaps) // CURVE_POINTS, 1)].tolist(), OVERWHELMING]
    right = torch.stack([hits(bias) for bias in biases]).double()
    on_seen, on_unseen = right[:, ~is_unseen].mean(1), right[:, is_unseen].mean(1)
    return SeenUnseen(
        seen=on_seen.max().item(),
        unseen=on_unseen.max().item(),
        harmonic_mean=max(map(harmonic_mean, on_seen.tolist(), on_unseen.tolist(), strict=True)),
        auc=torch.trapezoid(on_seen, on_unseen).item(),
    )
