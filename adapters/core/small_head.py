"""A classifier on the companion's features alone: kernel ridge regression of a teacher's scores."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clipshift.adapters.pausing import Pause, never_pause

RIDGE = 0.1
NEGLIGIBLE = 0.02  # targets are logarithms of chances, which level off to zero below this one
BLOCK = 512  # rows of a triangular solve between two pauses


class SmallHead(nn.Module):
    """Unit embeddings [B, 384] to logits [B, C + 1], of which the last is "none of these".

    An image unlike all the landmarks gets logits near zero, so that novelty shows as doubt.
    """

    def __init__(self, centre: Tensor, landmarks: Tensor, weights: Tensor) -> None:
        """`landmarks` [N, 384] are embeddings, each with its row of `weights` [N, C + 1]."""
        super().__init__()
        self.centre, self.weights = nn.Buffer(centre), nn.Buffer(weights)
        self.directions = nn.Buffer(F.normalize(landmarks - centre))

    def likeness(self, companion: Tensor) -> Tensor:
        """Cosines [B, N] to the landmarks, as seen from their centre."""
        return F.normalize(companion - self.centre) @ self.directions.T

    def forward(self, companion: Tensor) -> Tensor:
        return _kernel(self.likeness(companion)) @ self.weights


class Fit(NamedTuple):
    """A head, and what it would make of each of its N landmarks had it never seen that one."""

    head: SmallHead
    logits: Tensor  # [N, C + 1]
    familiarity: Tensor  # [N] the likeness of the nearest other landmark


def regress(companion: Tensor, chances: Tensor, pause: Pause = never_pause) -> Fit:
    """From embeddings [N, 384] and the teacher's `chances` [N, C + 1], in time N³ + N² C."""
    head = SmallHead(companion.mean(0), companion, torch.zeros_like(chances))
    likeness, targets = head.likeness(companion).fill_diagonal_(1), (chances / NEGLIGIBLE).log1p()
    identity = torch.eye(len(companion), device=companion.device)
    pause()
    factor = torch.linalg.cholesky(_kernel(likeness) + RIDGE * identity)
    columns = []
    for block in identity.split(BLOCK, dim=1):
        pause()
        columns.append(torch.linalg.solve_triangular(factor, block, upper=False))
    root = torch.cat(columns, 1)  # the kernel matrix's inverse is rootᵀ root
    weights = root.T @ (root @ targets)
    unseen = targets - weights / root.square().sum(0)[:, None]  # leave-one-out, in closed form
    sharpness = _sharpness(unseen, chances, pause)
    head.weights.copy_(sharpness * weights)
    return Fit(head, sharpness * unseen, likeness.fill_diagonal_(-1).amax(1))


def _kernel(likeness: Tensor) -> Tensor:
    return (likeness - 1).exp()


def _sharpness(logits: Tensor, chances: Tensor, pause: Pause) -> Tensor:
    """The factor under which a softmax of `logits` best foretells the teacher's `chances`."""
    factors, losses = torch.logspace(-1, 2, 19, base=2, device=logits.device), []
    for factor in factors:
        pause()
        losses.append(F.cross_entropy(factor * logits, chances))
    return factors[torch.stack(losses).argmin()]
