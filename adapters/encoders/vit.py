"""open_clip's and SigLIP's vision transformers, without the outputs that nothing reads."""

from typing import Any

import timm
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from timm.layers.attention_pool import AttentionPoolLatent
from torch import Tensor, nn

from clipshift.adapters.encoders.attention import attend_once


def is_plain_vit(visual: Any) -> bool:
    return (
        type(visual) is VisionTransformer
        and visual.pool_type == "tok"
        and visual.attn_pool is None
        and type(visual.transformer.resblocks[0]) is ResidualAttentionBlock
    )


def is_siglip(visual: Any) -> bool:
    trunk: Any = getattr(visual, "trunk", None)
    if type(trunk) is not timm.models.VisionTransformer or trunk.num_prefix_tokens:
        return False
    pool: Any = trunk.attn_pool
    return (
        type(pool) is AttentionPoolLatent
        and pool.pos_embed is None
        and type(pool.k_norm) is nn.Identity
    )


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
        normed = last.ln_1(x)
        token = x[:, 0] + last.ls_1(last.attention(normed[:, :1], normed, normed)[:, 0])
        token = token + last.ls_2(last.mlp(last.ln_2(token)))
        return self.visual.ln_post(token) @ self.visual.proj


class LeanSigLIP(nn.Module):
    """Pools without projecting every token to a key and a value."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        trunk = self.visual.trunk
        tokens, pool = trunk.forward_features(images), trunk.attn_pool
        (to_keys, to_values), (_, value_bias) = pool.kv.weight.chunk(2), pool.kv.bias.chunk(2)
        query = pool.q(pool.latent[0])  # [1, W], the same for every image
        x = pool.proj(attend_once(query, tokens, to_keys, to_values, pool.num_heads) + value_bias)
        x = x + pool.mlp(pool.norm(x))
        return self.visual.head(trunk.head(trunk.fc_norm(x)))
