"""open_clip's vision transformer, without the outputs that nothing reads."""

from typing import Any

from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn


def is_plain_vit(visual: Any) -> bool:
    return (
        type(visual) is VisionTransformer
        and visual.pool_type == "tok"
        and visual.attn_pool is None
        and type(visual.transformer.resblocks[0]) is ResidualAttentionBlock
    )


def outputs_at(block: Any, x: Tensor, places: Tensor | slice, mask: Tensor | None) -> Tensor:
    """A block's outputs [B, n, W] at some places of x [B, T, W]; the rest are only attended to."""
    normed = block.ln_1(x)
    attended = block.attention(normed[:, places], normed, normed, attn_mask=mask)
    x = x[:, places] + block.ls_1(attended)
    return x + block.ls_2(block.mlp(block.ln_2(x)))


class LeanViT(nn.Module):
    """Finishes the last block for the class token alone."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        x = self.visual._embeds(images)
        *blocks, last = self.visual.transformer.resblocks
        for block in blocks:
            x = block(x)
        class_token = outputs_at(last, x, slice(0, 1), mask=None)[:, 0]
        return self.visual.ln_post(class_token) @ self.visual.proj
