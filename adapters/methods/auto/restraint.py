"""How far to follow the refiner, which is too sure of itself on kinds of image that are new to it.

The restraint is a linear model, fitted on what refiners made of sets that they had never seen.
"""

import torch
from torch import Tensor, nn

SIGNS = 40
DIALS = 4


class Restraint(nn.Module):
    """Has one set of weights for tasks without labels, and one for those with."""

    def __init__(self) -> None:
        super().__init__()
        self.centre, self.scale = nn.Buffer(torch.zeros(SIGNS)), nn.Buffer(torch.ones(SIGNS))
        # Not parameters, since they are fitted after the refiner's, and apart from them.
        self.weights = nn.Buffer(torch.zeros(2, SIGNS, DIALS + 1))
        self.biases = nn.Buffer(torch.zeros(2, 1, DIALS + 1))

    def forward(self, signs: Tensor, taught: Tensor) -> tuple[Tensor, Tensor]:
        """Dials [B, DIALS] from 0 to 1, and the factors [B] that calibrate the logits."""
        standard = ((signs - self.centre) / self.scale).clamp(-3, 3)
        without_labels, with_labels = standard @ self.weights + self.biases
        outputs = with_labels.where(taught[:, None], without_labels)
        return outputs[:, :DIALS].sigmoid(), outputs[:, DIALS].exp()
