"""Lays prompts out as input for the text tower.

Under a causal mask a token's activations depend only on the tokens before it, so prompts that
begin alike can share that beginning. `packed` stores them as a tree flattened into one sequence,
with a mask that lets each token see its ancestors. No token is padding and none is repeated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# A prompt's token ids, from its start token to its end token. Negative ids are `slot`s.
Row = Sequence[int]

# Attention is quadratic in a chunk's length, while short chunks waste the matrix multiplies.
CHUNK_TOKENS = 448


def slot(index: int) -> int:
    """The stand-in for learned vector number `index` in a row."""
    return -1 - index


@dataclass(frozen=True)
class Chunk:
    """One pass through the tower: S sequences of T tokens, which yield n prompts' features."""

    tokens: Tensor  # [S, T]
    positions: Tensor  # [T]
    mask: Tensor | None  # [T, T], true where a token may attend
    ends: Tensor  # [S, n / S] places in each sequence where features are read


def packed(rows: Sequence[Row], device: torch.device) -> Iterator[Chunk]:
    nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> place in the sequence
    paths: list[list[int]] = []
    for row in rows:
        if paths and len(nodes) >= CHUNK_TOKENS:
            yield _flatten(nodes, paths, device)
            nodes, paths = {}, []
        path = [-1]
        for token in row:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    yield _flatten(nodes, paths, device)


def _flatten(
    nodes: dict[tuple[int, int], int], paths: list[list[int]], device: torch.device
) -> Chunk:
    mask = torch.eye(len(nodes), dtype=torch.bool).numpy()
    for (parent, _), place in nodes.items():
        if parent >= 0:
            mask[place] |= mask[parent]
    return Chunk(
        tokens=torch.tensor([[token for _, token in nodes]], device=device),
        positions=torch.tensor(mask.sum(1) - 1, device=device),
        mask=torch.tensor(mask, device=device),
        ends=torch.tensor([[path[-1] for path in paths]], device=device),
    )


def padded(
    rows: Sequence[Row], length: int, pad: int, pooling: str, causal: bool, device: torch.device
) -> Iterator[Chunk]:
    """Whole rows at the tower's full length, as a tower that looks both ways was trained."""
    mask = torch.ones(length, length, dtype=torch.bool, device=device).tril() if causal else None
    per_chunk = 2 * CHUNK_TOKENS // length
    for start in range(0, len(rows), per_chunk):
        group = rows[start : start + per_chunk]
        ends = [{"first": 0, "last": length - 1}.get(pooling, len(row) - 1) for row in group]
        yield Chunk(
            tokens=torch.tensor([[*r, *[pad] * (length - len(r))] for r in group], device=device),
            positions=torch.arange(length, device=device),
            mask=mask,
            ends=torch.tensor(ends, device=device)[:, None],
        )
