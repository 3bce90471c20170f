"""Adam in the eigenbasis of each matrix's gradients, as in SOAP (Vyas et al., 2024).

The refiner's opinions are strongly correlated, which plain Adam is slow to untangle.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM, MEMORY, DECAY = 0.9, 0.99, 0.05
REFRESH = 20  # steps between eigenbases
CLIP = 2.0  # no episode's gradient may be longer than this many times the usual one


class _Matrix:
    def __init__(self, parameter: Tensor) -> None:
        self.values = torch.atleast_2d(parameter.detach())
        self.mean, self.square = torch.zeros_like(self.values), torch.zeros_like(self.values)
        self.covariances = [torch.zeros(side, side) for side in self.values.shape]
        self.bases = [torch.eye(side) for side in self.values.shape]

    def step(self, gradient: Tensor, rate: float, steps: int) -> None:
        gradient, (left, right) = gradient.view_as(self.values), self.bases
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.square.lerp_((left.T @ gradient @ right).square(), 1 - MEMORY)
        change = left.T @ self.mean @ right / ((self.square / (1 - MEMORY**steps)).sqrt() + 1e-7)
        self.values.addmm_(left @ change.clamp(-1, 1), right.T, beta=1 - rate * DECAY, alpha=-rate)
        for covariance, side in zip(self.covariances, (gradient, gradient.T), strict=True):
            covariance.addmm_(side, side.T, beta=MEMORY)
        if steps % REFRESH == 0:
            self.bases = [
                torch.linalg.eigh(c.double()).eigenvectors.float() for c in self.covariances
            ]
            self.square = (
                (self.bases[0].T @ left).square() @ self.square @ (right.T @ self.bases[1]).square()
            )


class Whitened:
    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters, self.matrices = parameters, [_Matrix(p) for p in parameters]
        self.sizes = [parameter.numel() for parameter in parameters]
        self.gradient, self.usual, self.steps = torch.zeros(sum(self.sizes)), 1.0, 0

    def collect(self, loss: Tensor) -> None:
        """Add one episode's gradient."""
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, self.parameters)])
        length = float(gradient.norm())
        kept = min(length, CLIP * self.usual)
        self.gradient.add_(gradient, alpha=kept / (length + 1e-12))
        self.usual += 0.01 * (kept - self.usual)

    def step(self, rate: float) -> None:
        self.steps += 1
        for matrix, gradient in zip(self.matrices, self.gradient.split(self.sizes), strict=True):
            matrix.step(gradient, rate, self.steps)
        self.gradient.zero_()
