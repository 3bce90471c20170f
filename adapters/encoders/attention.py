"""Attention for a single query, which is all that an image tower's last step needs."""

from torch import Tensor


def attend_once(
    query: Tensor, tokens: Tensor, to_keys: Tensor, to_values: Tensor, heads: int
) -> Tensor:
    """What projected queries [B, W] gather from tokens [B, T, W], before the values' bias.

    With one query, it is cheaper to carry that back through the key projection, and to mix the
    tokens before the value projection, than to project every token twice. The keys' bias adds the
    same to every score, and drops out.
    """
    head_width = len(to_keys) // heads
    to_keys, to_values = (matrix.view(heads, head_width, -1) for matrix in (to_keys, to_values))
    query = query.view(-1, heads, head_width).transpose(0, 1)  # [H, B, w]
    probes = (query * head_width**-0.5 @ to_keys).transpose(0, 1)  # [B, H, W]
    mixed = (probes @ tokens.transpose(1, 2)).softmax(-1) @ tokens  # [B, H, W]
    values = mixed.transpose(0, 1) @ to_values.transpose(1, 2)  # [H, B, w]
    return values.transpose(0, 1).flatten(1)
