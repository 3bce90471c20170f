"""Tensors as bytes. Nothing is ever pickled."""

from collections.abc import Iterable, Mapping
from typing import Any

import safetensors.torch
import torch
from msgspec import json
from torch import Tensor


def to_rows(tensor: Tensor, dtype: torch.dtype) -> list[bytes]:
    return [row.tobytes() for row in tensor.to("cpu", dtype).numpy()]


def from_rows(rows: Iterable[bytes], dtype: torch.dtype, *shape: int) -> Tensor:
    """Stack rows, each of the given shape."""
    if joined := bytearray().join(rows):
        return torch.frombuffer(joined, dtype=dtype).view(-1, *shape)
    return torch.empty(0, *shape, dtype=dtype)


def save(tensors: Mapping[str, Tensor], **metadata: object) -> bytes:
    """A safetensors file whose metadata values are JSON."""
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(own, {k: json.encode(v).decode() for k, v in metadata.items()})


def load(data: bytes, device: torch.device) -> dict[str, Tensor]:
    return {name: tensor.to(device) for name, tensor in safetensors.torch.load(data).items()}


def metadata(data: bytes) -> dict[str, Any]:
    header = json.decode(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return {key: json.decode(value) for key, value in header["__metadata__"].items()}
