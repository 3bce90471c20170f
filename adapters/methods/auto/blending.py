"""From the restraint's dials to the weights and offsets with which a head blends its voices."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.panel import ZERO_SHOT, Panel, shares_of

# With each dial turned up: the weights of the hunch, zero-shot and the labels, beside the
# refiner's 1, and the allowance.
TOPS = (1.5, 4.5, 2.0, 1.0)
STRIDES = [4 * 0.75**step for step in range(20)]  # of the search for offsets, in logits


class Blends(NamedTuple):
    weights: Tensor  # [B, 4] of the voices
    offsets: Tensor  # [B, C]

    @classmethod
    def of(cls, panel: Panel, dials: Tensor, say: Tensor | float = 1.0) -> Blends:
        """For B settings of the `dials` [B, DIALS]. With no `say`, each is plain zero-shot."""
        settings = dials.new_tensor(TOPS) * dials.square()
        weights = F.normalize(F.pad(settings[:, :-1], (1, 0), value=1.0), p=1)
        weights = torch.eye(weights.shape[1], device=dials.device)[ZERO_SHOT].lerp(weights, say)
        return cls(weights, _offsets(panel, weights, settings[:, -1]))

    def logits(self, voices: Tensor) -> Tensor:
        """[B, N, C] from the voices [N, C, 4]."""
        return (voices @ self.weights.T).permute(2, 0, 1) + self.offsets[:, None]


def _offsets(panel: Panel, weights: Tensor, allowances: Tensor) -> Tensor:
    """The least [B, C] under which no class's share of the stream falls short of its share under
    zero-shot by more than the allowance [B].

    Images can still change places freely. But if a stream is all of one class, its accuracy is
    that class's share, so the allowance bounds the harm.
    """
    cells, logits = panel.cells, (panel.voices @ weights.T).permute(2, 0, 1).contiguous()
    floors = shares_of(panel.plain[None], cells) - allowances[:, None]
    offsets = torch.zeros_like(floors)
    for stride in STRIDES:
        lacking = floors - shares_of(logits + offsets[:, cells.classes], cells)
        offsets = (offsets + stride * lacking.sign()).relu()
    return offsets
