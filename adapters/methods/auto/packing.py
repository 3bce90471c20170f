"""Nested dataclasses and tuples of tensors, to and from the named tensors of a state."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from itertools import count, takewhile
from typing import Any, get_args, get_type_hints

import torch
from torch import Tensor


def pack(value: Any, name: str) -> dict[str, Tensor]:
    if isinstance(value, Tensor):
        return {name: value.clone(memory_format=torch.contiguous_format)}  # files allow no views
    parts = vars(value).items() if is_dataclass(value) else enumerate(value)
    return {key: t for part, inner in parts for key, t in pack(inner, f"{name}.{part}").items()}


def unpack(kind: Any, name: str, tensors: Mapping[str, Tensor]) -> Any:
    """`kind` is Tensor, a dataclass or `tuple[kind, ...]`. A missing tensor takes its default."""
    if kind is Tensor:
        return tensors[name]
    if isinstance(kind, type):
        parts = {
            field: unpack(inner, f"{name}.{field}", tensors)
            for field, inner in get_type_hints(kind).items()
            if inner is not Tensor or f"{name}.{field}" in tensors
        }
        return kind(**parts)
    places = takewhile(lambda place: holds(tensors, place), (f"{name}.{i}" for i in count()))
    return tuple(unpack(get_args(kind)[0], place, tensors) for place in places)


def holds(tensors: Mapping[str, Tensor], name: str) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for key in tensors)
