"""open_clip's ResNet, without the outputs that nothing reads."""

from typing import Any

import torch
from torch import Tensor, nn

from clipshift.adapters.encoders.attention import attend_once


class LeanResNet(nn.Module):
    """Pools for the mean token alone, which saves an eighth of RN50's arithmetic."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        visual = self.visual
        x = visual.stem(images)
        for stage in (visual.layer1, visual.layer2, visual.layer3, visual.layer4):
            x = stage(x)
        return _pooled(visual.attnpool, x.flatten(2).transpose(1, 2))


def _pooled(pool: Any, cells: Tensor) -> Tensor:
    """Attention [B, d] over cells [B, T, W], with their mean as the only query."""
    tokens = torch.cat([cells.mean(1, keepdim=True), cells], 1) + pool.positional_embedding
    query, to_keys, to_values = pool.q_proj(tokens[:, 0]), pool.k_proj.weight, pool.v_proj.weight
    attended = attend_once(query, tokens, to_keys, to_values, pool.num_heads)
    return pool.c_proj(attended + pool.v_proj.bias)
