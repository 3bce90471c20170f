"""PLID's small networks, as functions of named tensors.

Each adds a correction to a unit embedding, and starts as no correction: a few examples can
refine CLIP's embeddings, but cannot teach a randomly started network to reproduce them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.prompts.context import Tensors
from clipshift.adapters.prompts.recipe import noise

HEAD_WIDTH = 64
BOTTLENECK = 4  # a hidden layer is this many times narrower than an embedding


def new_mlp(name: str, like: Tensor) -> Tensors:
    width = like.shape[-1]
    return {
        f"{name}.up": noise(like, width // BOTTLENECK, width, deviation=width**-0.5),
        f"{name}.down": like.new_zeros(width, width // BOTTLENECK),
    }


def new_attention(name: str, like: Tensor) -> Tensors:
    width = like.shape[-1]
    inner = HEAD_WIDTH * max(1, width // BOTTLENECK // HEAD_WIDTH)
    return new_mlp(name, like) | {
        f"{name}.in": noise(like, 3, inner, width, seed=1, deviation=width**-0.5),
        f"{name}.out": like.new_zeros(width, inner),
    }


def dropout(x: Tensor, rate: float, chance: torch.Generator | None) -> Tensor:
    """Active only with a generator, which is to say in training."""
    if chance is None:
        return x
    return x * (torch.rand(x.shape, generator=chance) >= rate).to(x) / (1 - rate)


def _normed(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def _correction(hidden: Tensor, weight: Tensor) -> Tensor:
    """Scaled down, because an entry of a unit vector is about 1 / sqrt(d)."""
    return F.linear(hidden, weight) * len(weight) ** -0.5


def mlp(tensors: Tensors, name: str, x: Tensor, chance: torch.Generator | None) -> Tensor:
    hidden = F.linear(_normed(x), tensors[f"{name}.up"])
    hidden = dropout(hidden * torch.sigmoid(1.702 * hidden), 0.1, chance)
    return x + _correction(hidden, tensors[f"{name}.down"])


def enhance(
    tensors: Tensors, name: str, x: Tensor, support: Tensor, chance: torch.Generator | None
) -> Tensor:
    """Each vector of `x` [n, d] attends to a set of its own [n, M, d]."""
    query, key, value = (
        F.linear(_normed(source), weight).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
        for source, weight in zip(
            (x[:, None], support, support), tensors[f"{name}.in"], strict=True
        )
    )
    attended = F.scaled_dot_product_attention(query, key, value).flatten(1)
    return mlp(tensors, name, x + _correction(attended, tensors[f"{name}.out"]), chance)
