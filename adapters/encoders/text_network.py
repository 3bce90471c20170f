"""The text tower's transformer, as functions of frozen weights that may lie in a mapped file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.encoders import cpu

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "tanh_gelu": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}


@dataclass(frozen=True)
class Architecture:
    """What the weights' shapes do not tell."""

    heads: int
    activation: str
    epsilon: float  # of the layer norms
    causal: bool
    pooling: str  # by open_clip's names


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.epsilon)


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [out, in]
    bias: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight.dtype == torch.float32 and self.weight.is_cpu and cpu.has_onednn():
            return _LinearByOneDNN.apply(x, self.weight, self.bias)
        return F.linear(x.to(self.weight.dtype), self.weight, self.bias)

    def __getitem__(self, outputs: slice) -> Linear:
        return Linear(self.weight[outputs], self.bias[outputs])

    def in_bfloat16(self) -> Linear:
        return Linear(self.weight.bfloat16(), self.bias.bfloat16())


class _LinearByOneDNN(torch.autograd.Function):
    """torch would choose MKL, at half the speed on AMD's cores. Its own oneDNN layer keeps its
    input for the weight's gradient, which doubles memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _LinearByOneDNN.apply(gradient, ctx.saved_tensors[0].T, None), None, None


@dataclass(frozen=True)
class Block:
    architecture: Architecture
    attention_norm: Norm
    attention_in: Linear  # to queries, keys and values
    attention_out: Linear
    mlp_norm: Norm
    mlp_in: Linear
    mlp_out: Linear

    def __call__(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """x [B, T, W] -> [B, T, W]. `mask` [T, T] is true where a token may attend."""
        queries, keys, values = self.attention_in(self.attention_norm(x)).chunk(3, -1)
        return self._finish(x, queries, keys, values, mask)

    def at(self, places: Tensor, x: Tensor, mask: Tensor | None) -> Tensor:
        """The outputs [B, n, W] at some places [B, n] only; the rest are just attended to."""
        normed, width = self.attention_norm(x), x.shape[-1]
        chosen = torch.arange(len(x), device=x.device)[:, None], places
        queries = self.attention_in[:width](normed[chosen])
        keys, values = self.attention_in[width:](normed).chunk(2, -1)
        visible = None if mask is None else mask[places][:, None]  # [B, 1, n, T]
        return self._finish(x[chosen], queries, keys, values, visible)

    def in_bfloat16(self) -> Block:
        """Norms and residuals stay in fp32."""
        layers = vars(self).items()
        rounded: dict[str, Any] = {k: v.in_bfloat16() for k, v in layers if isinstance(v, Linear)}
        return replace(self, **rounded)

    def _finish(
        self, x: Tensor, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
    ) -> Tensor:
        def by_head(tokens: Tensor) -> Tensor:
            return tokens.unflatten(-1, (self.architecture.heads, -1)).transpose(1, 2)

        mixed = _attend(by_head(queries), by_head(keys), by_head(values), mask)
        x = x + self.attention_out(mixed.transpose(1, 2).flatten(2))
        activate = ACTIVATIONS[self.architecture.activation]
        return x + self.mlp_out(activate(self.mlp_in(self.mlp_norm(x))))


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    if not (queries.is_cpu and queries.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(queries, keys, values, mask)
    # On sequences this short, the fused kernel and its gradient take two to five times as long.
    scores = queries * queries.shape[-1] ** -0.5 @ keys.transpose(2, 3)
    return (scores if mask is None else scores.where(mask, -torch.inf)).softmax(-1) @ values


class TextNetwork:
    """`weights` have the names of open_clip's text transformer."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, Tensor]) -> None:
        def norm(name: str) -> Norm:
            return Norm(weights[f"{name}.weight"], weights[f"{name}.bias"], architecture.epsilon)

        def linear(prefix: str) -> Linear:
            return Linear(weights[f"{prefix}weight"], weights[f"{prefix}bias"])

        def block(name: str) -> Block:
            attention = linear(f"{name}.attn.in_proj_"), linear(f"{name}.attn.out_proj.")
            mlp = linear(f"{name}.mlp.c_fc."), linear(f"{name}.mlp.c_proj.")
            return Block(architecture, norm(f"{name}.ln_1"), *attention, norm(f"{name}.ln_2"), *mlp)

        self.architecture = architecture
        self.tokens = weights["token_embedding.weight"]  # [vocabulary, W]
        self.positions = weights["positional_embedding"]  # [length, W]
        depth = sum(name.endswith(".ln_1.weight") for name in weights)
        self.blocks = [block(f"transformer.resblocks.{index}") for index in range(depth)]
        self.final_norm = norm("ln_final")
        self.projection = linear("text_projection.")
