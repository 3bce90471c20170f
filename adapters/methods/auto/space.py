"""Coordinates in which a stream's images differ by what they show."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

DAMPING = 11.5  # a direction with this many times the mean variance is halved


def average(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of values [N, ...] under weights [N]."""
    return torch.tensordot(weights, values.to(weights), 1) / weights.sum().clamp_min(1e-9)


@dataclass(frozen=True)
class Space:
    """All images share a large offset, and a few directions (light, background, pose) carry most
    of the variance that is left. The first is removed and the others are damped."""

    centre: Tensor  # [d]
    damper: Tensor  # [d, d] symmetric, with eigenvalues from 0 to 1

    @classmethod
    def of(cls, images: Tensor, weights: Tensor) -> "Space":
        centre, width = average(images, weights), images.shape[1]
        directions = F.normalize(images - centre)
        covariance = (directions.T * weights) @ directions / weights.sum().clamp_min(1e-9)
        identity = torch.eye(width, device=images.device)
        factor = torch.linalg.cholesky(identity + width / DAMPING * covariance)
        return cls(centre, torch.cholesky_inverse(factor).contiguous())

    def directions(self, images: Tensor) -> Tensor:
        """Unit vectors [N, d] from the centre."""
        return F.normalize(images - self.centre)

    def keys(self, directions: Tensor) -> Tensor:
        """Unit vectors [N, d] by which neighbours are found."""
        return F.normalize(directions @ self.damper)
