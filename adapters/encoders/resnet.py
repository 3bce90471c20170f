"""open_clip's ResNet, without the outputs that nothing reads."""

from typing import Any

import torch
from torch import Tensor, nn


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
    """Attention [B, d] over cells [B, T, W], with their mean as the only query.

    With one query, it is cheaper to carry that back through the key projection, and to mix the
    tokens before the value projection, than to project every token twice. The keys' bias adds the
    same to every score, and drops out.
    """
    tokens = torch.cat([cells.mean(1, keepdim=True), cells], 1) + pool.positional_embedding
    heads, head_width = pool.num_heads, pool.q_proj.out_features // pool.num_heads
    to_keys, to_values = (
        projection.weight.view(heads, head_width, -1) for projection in (pool.k_proj, pool.v_proj)
    )
    query = pool.q_proj(tokens[:, 0]).view(-1, heads, head_width).transpose(0, 1)  # [H, B, w]
    probes = (query * head_width**-0.5 @ to_keys).transpose(0, 1)  # [B, H, W]
    mixed = (probes @ tokens.transpose(1, 2)).softmax(-1) @ tokens  # [B, H, W]
    values = mixed.transpose(0, 1) @ to_values.transpose(1, 2)  # [H, B, w]
    return pool.c_proj(values.transpose(0, 1).flatten(1) + pool.v_proj.bias)
